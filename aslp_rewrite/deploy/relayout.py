"""Recognises a prepared file, and gives it a new layout that is proven to restore."""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.sections import has_debug_info
from aslp_rewrite.errors import AslpError
from aslp_rewrite.options import Options
from aslp_rewrite.pipeline import DebugPolicy, permute_file, rebuild_prepared_bytes
from aslp_rewrite.prepared_file import PreparedFile, open_stored
from aslp_rewrite.storage.checksum import verify_checksum
from aslp_rewrite.util.arrays import ByteArray


def is_debug_file(elf: ElfFile) -> bool:
    """Return whether `elf` is split debug info, which keeps .aslp but has its code and .dynamic as SHT_NOBITS."""
    sections = [
        section for section in elf.sections if section.size and (section.is_executable or section.name == ".dynamic")
    ]
    return bool(sections) and all(section.type == c.SHT_NOBITS for section in sections)


def make_next_layout(file: PreparedFile, options: Options) -> ByteArray:
    """Return the bytes of `file` in a new layout, after checking that they restore to the original."""
    # The output gets a valid checksum, so it must not inherit damage to the bytes that the digest omits.
    is_suspect = file.is_permuted and not has_debug_info(file.elf) and not verify_checksum(file.elf)
    if is_suspect and (original := _try_restore(file)) is not None:
        file = _open_prepared(original)
    # Only a first rewrite can store debug info in .aslp. After that it describes a permuted layout.
    policy = DebugPolicy(rewrite=file.is_permuted, keep_original=True, allow_loss=False)
    output = permute_file(file, options, None, policy).elf.data
    restored = _try_restore(_open_prepared(output))
    if file.is_permuted:
        # Restoring checks the original's digest. A file that was not restorable need not become so.
        is_valid = restored is not None or _try_restore(file) is None
    else:
        is_valid = restored is not None and np.array_equal(restored, file.elf.data)
    if not is_valid:
        raise AslpError("its new layout does not restore to the original file", "report this as a bug")
    return output


def _open_prepared(data: ByteArray) -> PreparedFile:
    file = open_stored(ElfFile(data))
    assert file is not None
    return file


def _try_restore(file: PreparedFile) -> ByteArray | None:
    try:
        return rebuild_prepared_bytes(file)
    except AslpError:
        return None
