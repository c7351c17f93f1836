"""The function index of .sframe, in format versions 1 to 3.

GNU ld merges its inputs into one table and sorts it. Other linkers concatenate the input tables, and relocate each
function address as an offset from its own field, whatever the header's flags say.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.util.arrays import AnyArray, Int64Array, to_int64

SFRAME_SECTION = ".sframe"

_MAGIC = 0xDEE2
_FDE_SORTED, _FDE_FUNC_START_PCREL = 0x1, 0x4
# magic, version, flags, auxhdr_len, num_fdes, fre_len, fdeoff, freoff
_HEADER = struct.Struct("<HBB3xBI4xIII")
_ENTRY_TYPES = {
    1: np.dtype([("start", "<i4"), ("size", "<u4"), ("rest", "V9")]),
    2: np.dtype([("start", "<i4"), ("size", "<u4"), ("rest", "V12")]),
    3: np.dtype([("start", "<i8"), ("size", "<u4"), ("rest", "V4")]),
}


class FunctionIndex(NamedTuple):
    entries: AnyArray  # a view of the file
    bases: Int64Array  # the address that each entry's `start` is relative to
    is_sorted: bool

    @property
    def function_starts(self) -> Int64Array:
        return to_int64(self.bases + self.entries["start"])


def read_function_indices(elf: ElfFile) -> Iterator[FunctionIndex]:
    """Yield the index of each table in .sframe."""
    section = elf.get_section_by_name(SFRAME_SECTION)
    if section is None or not section.is_alloc:
        return
    data, offset = elf.get_contents(section), 0
    while offset < len(data):
        if not data[offset]:
            offset += 1
            continue
        if offset + _HEADER.size > len(data):
            raise DamagedError(f"the .sframe header at offset {offset:#x} is truncated")
        magic, version, flags, extra_size, count, rows_size, index_offset, rows_offset = _HEADER.unpack_from(
            data.data, offset
        )
        if magic != _MAGIC or version not in _ENTRY_TYPES:
            cause = f".sframe has sfp_magic={magic:#x} and sfp_version={version}, which is not a known format"
            raise UnsupportedError(cause, "upgrade aslp-rewrite, or assemble the file without --gsframe")
        body, entry_type = offset + _HEADER.size + extra_size, _ENTRY_TYPES[version]
        first, stop = body + index_offset, body + index_offset + count * entry_type.itemsize
        table_address, offset = section.address + offset, max(stop, body + rows_offset + rows_size)
        if offset > len(data):
            raise DamagedError(f".sframe has sfh_num_fdes={count} and sfh_fre_len={rows_size}, past its end")
        is_sorted = bool(flags & _FDE_SORTED)
        bases = section.address + np.arange(first, stop, entry_type.itemsize)
        if is_sorted and not flags & _FDE_FUNC_START_PCREL:
            bases[:] = table_address
        yield FunctionIndex(data[first:stop].view(entry_type), to_int64(bases), is_sorted)
