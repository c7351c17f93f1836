"""Note sections."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import ByteArray, align_up

_HEADER = struct.Struct("<III")
_MAX_OWNER_LENGTH = 64


class Note(NamedTuple):
    name: ByteArray
    name_offset: int
    type: int
    body: ByteArray
    body_offset: int

    @property
    def owner(self) -> bytes:
        return self.name[:_MAX_OWNER_LENGTH].tobytes().partition(b"\0")[0]


def read_notes(data: ByteArray, alignment: int = 4) -> Iterator[Note]:
    offset = 0
    while offset + _HEADER.size <= len(data):
        owner_size, body_size, note_type = _HEADER.unpack_from(data.data, offset)
        owner = offset + _HEADER.size
        body = align_up(owner + owner_size, alignment)
        if body + body_size > len(data):
            sizes = f"n_namesz={owner_size} and n_descsz={body_size}"
            raise DamagedError(f"the note at offset {offset:#x} has {sizes}, and runs past the end of its section")
        yield Note(data[owner : owner + owner_size], owner, note_type, data[body:][:body_size], body)
        offset = align_up(body + body_size, alignment)


def pack_version_note(name: bytes) -> bytes:
    """Return an NT_VERSION note with `name` and an empty descriptor."""
    return b"".join([_HEADER.pack(len(name) + 1, 0, c.NT_VERSION), name, bytes(4 - len(name) % 4)])


def _find_build_id(elf: ElfFile, note_areas: Iterable[tuple[int, int, int]]) -> slice:
    """Return the file range of the first build ID in `note_areas`, each an (offset, size, alignment)."""
    for offset, size, alignment in note_areas:
        for note in read_notes(elf.data[offset:][:size], 8 if alignment == 8 else 4):
            if (note.owner, note.type) == (b"GNU", c.NT_GNU_BUILD_ID):
                start = offset + note.body_offset
                return slice(start, start + len(note.body))
    return slice(0, 0)


def find_build_id_range(elf: ElfFile) -> slice:
    """Return the file range of the build ID, which is empty if there is none."""
    return _find_build_id(
        elf, ((s.offset, s.size, s.align) for s in elf.sections if s.type == c.SHT_NOTE and s.is_alloc)
    )


def read_build_id(elf: ElfFile) -> bytes:
    return elf.data[find_build_id_range(elf)].tobytes()


def read_segment_build_id(elf: ElfFile) -> bytes:
    """Read the build ID through PT_NOTE, for an image in memory, which has no section table."""
    note_areas = ((s.offset, s.filesz, s.align) for s in elf.segments if s.type == c.PT_NOTE)
    return elf.data[_find_build_id(elf, note_areas)].tobytes()
