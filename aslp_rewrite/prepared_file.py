"""Opens a file that has a map, or analyses a file to give it one. Every operation starts here."""

from typing import NamedTuple

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.validate import validate_file_type, validate_section_offsets
from aslp_rewrite.emit.prepare import build_prepared_file
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model.laid_out_file import LaidOutFile
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap
from aslp_rewrite.options import Progress, ignore_progress
from aslp_rewrite.storage.digest import compute_digest
from aslp_rewrite.storage.section import StoredParts, read_stored
from aslp_rewrite.util.arrays import ByteArray


class PreparedFile(NamedTuple):
    """A file with a map, in the linker's layout or a permuted one."""

    elf: ElfFile
    rewrite_map: RewriteMap
    layout: Layout
    stored: StoredParts

    @property
    def laid_out(self) -> LaidOutFile:
        return LaidOutFile(self.elf, self.layout)

    @property
    def is_permuted(self) -> bool:
        return bool(len(self.stored.layout))


def open_stored(elf: ElfFile) -> PreparedFile | None:
    """Return `elf` with its unpacked map and layout, or None if it has no map. Raises if the digest is wrong."""
    stored = read_stored(elf)
    if stored is None:
        return None
    validate_file_type(elf)
    if compute_digest(elf, stored) != stored.digest:
        hint = "reinstall it, or run `aslp-rewrite prepare` after every tool that edits the file"
        raise DamagedError("its map no longer matches it", hint)
    # The digest omits file offsets and segment sizes, which strip may change.
    validate_section_offsets(elf)
    rewrite_map = stored.codec.unpack_map(stored.map, len(elf.data))
    return PreparedFile(elf, rewrite_map, stored.codec.unpack_layout(stored.layout, rewrite_map), stored)


def open_or_prepare(data: ByteArray, progress: Progress = ignore_progress) -> PreparedFile:
    """Open `data` if it has a map, and otherwise return a prepared copy of it."""
    elf = ElfFile(data)
    if file := open_stored(elf):
        return file
    validate_file_type(elf)
    # Only a first rewrite decodes code, and machines that only refresh need not have the decoder.
    from aslp_rewrite.analysis.driver import analyse_file

    rewrite_map, merged = analyse_file(elf, progress)
    progress("storing the map")
    prepared = build_prepared_file(elf, rewrite_map, merged)
    stored = read_stored(prepared)
    assert stored is not None
    return PreparedFile(prepared, rewrite_map, rewrite_map.linked, stored)
