"""The format of an entry in the layout history.

An entry is a file named SERIAL-INODE-BUILDID. It holds the SHA-256 of the packed map, that of the packed layout, and
the packed layout, which is in the map's version.
"""

import hashlib
import re
from typing import NamedTuple

from aslp_rewrite.util.arrays import ByteArray

_HASH_SIZE = 32
# A build ID may have any length, and a file name may not.
_MAX_BUILD_ID_SIZE = 32


class HistoryEntry(NamedTuple):
    serial: int
    inode: int
    build_id: str  # as `format_build_id` returns it
    name: str


def format_build_id(build_id: bytes) -> str:
    return build_id[:_MAX_BUILD_ID_SIZE].hex()


def format_entry_name(serial: int, inode: int, build_id: bytes) -> str:
    return f"{serial}-{inode}-{format_build_id(build_id)}"


def parse_entry_name(name: str) -> HistoryEntry | None:
    match = re.fullmatch(r"([0-9]+)-([0-9]+)-((?:[0-9a-f]{2})+)", name)
    return HistoryEntry(serial=int(match[1]), inode=int(match[2]), build_id=match[3], name=name) if match else None


def hash_map(packed_map: bytes | ByteArray) -> bytes:
    return hashlib.sha256(bytes(packed_map)).digest()


def pack_entry(map_hash: bytes, packed_layout: bytes) -> bytes:
    return map_hash + hashlib.sha256(packed_layout).digest() + packed_layout


def unpack_entry(data: bytes, map_hash: bytes) -> bytes | None:
    """Return the packed layout, or None if `data` is damaged or belongs to a map with another hash."""
    packed_layout = data[2 * _HASH_SIZE :]
    return packed_layout if data.startswith(map_hash) and data == pack_entry(map_hash, packed_layout) else None
