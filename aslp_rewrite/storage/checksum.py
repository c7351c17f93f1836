"""The checksum of a whole permuted file, in the last note of .aslp.

Unlike the digest, it covers every byte, so it is valid only until a tool edits or strips the file.
"""

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import pack_version_note, read_notes
from aslp_rewrite.storage.digest import hash_buffers
from aslp_rewrite.storage.section import DIGEST_SIZE, SECTION_NAME

_OWNER = b"ASLP-XXH1\0"  # the digit is the version
_NOTE_INDEX = 3  # after the map, the layout and the restore data

EMPTY_CHECKSUM_NOTE = pack_version_note(_OWNER + bytes(DIGEST_SIZE))


def _find_checksum(elf: ElfFile) -> slice | None:
    section = elf.get_section_by_name(SECTION_NAME)
    assert section is not None
    notes = list(read_notes(elf.get_contents(section)))
    if len(notes) <= _NOTE_INDEX:
        return None
    start = section.offset + notes[-1].name_offset + len(_OWNER)
    return slice(start, start + DIGEST_SIZE)


def _compute_checksum(elf: ElfFile, field: slice) -> bytes:
    return hash_buffers([elf.data[: field.start], elf.data[field.stop :]])


def write_checksum(elf: ElfFile) -> None:
    """Fill in EMPTY_CHECKSUM_NOTE. This must be the last change to `elf`."""
    field = _find_checksum(elf)
    assert field is not None
    elf.data[field] = memoryview(_compute_checksum(elf, field))


def verify_checksum(elf: ElfFile) -> bool | None:
    """Return None for a file without the note, which release 0.1.0 did not write."""
    field = _find_checksum(elf)
    return None if field is None else elf.data[field].tobytes() == _compute_checksum(elf, field)
