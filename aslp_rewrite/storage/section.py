"""The .aslp section: one note each for the map, the layout and the restore data, with their common version.

A part is stored in its note's name, after the owner. That is the one form of a new note that eu-elflint accepts,
and readelf does not dump it.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import pack_version_note, read_notes
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.storage.codec import Codec, get_codec
from aslp_rewrite.util.arrays import ByteArray

SECTION_NAME = ".aslp"
DIGEST_SIZE = 32

_OWNER = b"ASLP"
_PREFIX = struct.Struct("<8sII")  # owner, part, version


class _PartId(IntEnum):
    MAP = 1
    LAYOUT = 2
    RESTORE_DATA = 3


class StoredParts(NamedTuple):
    """The packed parts. `layout` and `restore_data` are empty in a file that was only prepared."""

    version: int
    map: ByteArray
    layout: ByteArray
    restore_data: ByteArray
    digest: bytes
    map_offset: int  # in the file
    digest_offset: int

    @property
    def codec(self) -> Codec:
        return get_codec(self.version)


def pack_section(version: int, packed_map: bytes, packed_layout: bytes = b"", restore_data: bytes = b"") -> bytes:
    """Return the notes for parts that the codec of `version` packed, with a digest of zeros."""
    bodies = {
        _PartId.MAP: packed_map,
        _PartId.LAYOUT: bytes(DIGEST_SIZE) + packed_layout,
        _PartId.RESTORE_DATA: restore_data,
    }
    return b"".join(pack_version_note(_PREFIX.pack(_OWNER, part, version) + body) for part, body in bodies.items())


def read_stored(elf: ElfFile) -> StoredParts | None:
    """Return the parts of .aslp as views of `elf`, or None if it has no such section."""
    section = elf.get_section_by_name(SECTION_NAME)
    if section is None:
        return None
    notes, versions = {}, set()
    for note in read_notes(elf.get_contents(section)):
        if note.owner == _OWNER:
            if len(note.name) <= _PREFIX.size:
                raise DamagedError(f"a note in .aslp has n_namesz={len(note.name)}, too small for its header")
            _, part, version = _PREFIX.unpack_from(note.name.data)
            get_codec(version)  # refuses a later version, whose parts may differ
            notes[part] = note
            versions.add(version)
    if set(notes) != set(_PartId):
        raise DamagedError(f"a part of .aslp is missing or unknown: it has the parts {sorted(notes)}, not [1, 2, 3]")
    if len(versions) > 1:
        raise DamagedError(f"the parts of .aslp have the different versions {sorted(versions)}")
    packed_map, layout, restore_data = (notes[part].name[_PREFIX.size : -1] for part in _PartId)
    map_offset, digest_offset, _ = (section.offset + notes[part].name_offset + _PREFIX.size for part in _PartId)
    digest, layout = layout[:DIGEST_SIZE].tobytes(), layout[DIGEST_SIZE:]
    return StoredParts(versions.pop(), packed_map, layout, restore_data, digest, map_offset, digest_offset)
