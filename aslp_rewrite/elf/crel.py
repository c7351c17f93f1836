"""SHT_CREL, LLVM's compact relocation format: a header and delta-coded entries, all as LEB128 numbers."""

import numpy as np

from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import ByteArray, Int64Array, to_int64

_HAS_ADDENDS, _SHIFT_MASK = 4, 3
_MAX_NUMBER_LENGTH = 10


def decode_crel(data: ByteArray, section_name: str) -> list[Int64Array]:
    """Return the r_offset, symbol index, type and addend columns of the table in `data`."""
    last = np.flatnonzero(data < 0x80)
    first = np.append(0, last[:-1] + 1)
    if not len(last) or (last - first).max() >= _MAX_NUMBER_LENGTH:
        raise DamagedError(f"{section_name} is empty, or has a LEB128 number of over {_MAX_NUMBER_LENGTH} bytes")
    header = int(_read_numbers(data, first[:1], last[:1])[0])
    count, flag_count = header >> 3, 3 if header & _HAS_ADDENDS else 2
    # An entry is an offset delta whose low bits say which of the other three deltas follow.
    flags = to_int64(data[first]) & (1 << flag_count) - 1
    entries = _find_entries(1 + (flags & 1) + (flags >> 1 & 1) + (flags >> 2))
    if not 0 <= count <= len(entries):
        raise DamagedError(f"{section_name} has a count of {count}, but holds {len(entries)} entries")
    number = entries[:count]
    flags = flags[number]
    high_bits = np.where(last[number] > first[number], _read_numbers(data, first[number] + 1, last[number]), 0)
    deltas = (to_int64(data[first[number]]) & 0x7F) >> flag_count | high_bits << 7 - flag_count
    columns = [np.cumsum(deltas) << (header & _SHIFT_MASK)]
    for bit in range(3):
        is_present = flags >> bit & 1
        number = number + is_present
        unused_bits = (64 - 7 * (last[number] - first[number] + 1)).clip(0)
        columns.append(
            np.cumsum(is_present * (_read_numbers(data, first[number], last[number]) << unused_bits >> unused_bits))
        )
    return columns


def _read_numbers(data: ByteArray, first: Int64Array, last: Int64Array) -> Int64Array:
    """Return the unsigned LEB128 numbers whose bytes are data[first..last], modulo 2**64."""
    values = np.zeros(len(first), np.int64)
    for index in range(int((last - first).max(initial=-1)) + 1):
        rows = np.flatnonzero(first + index <= last)
        values[rows] |= (to_int64(data[first[rows] + index]) & 0x7F) << 7 * index
    return values


def _find_entries(lengths: Int64Array) -> Int64Array:
    """Return the indices of the numbers that start a whole entry, given the length of one that starts at each."""
    count = len(lengths)
    # Pointer jumping: each round doubles both the known entries and the stride of `following`.
    following = np.append(np.arange(count) + lengths, count).clip(max=count)
    entries = to_int64([min(1, count)])
    while entries[-1] < count:
        entries, following = np.append(entries, following[entries]), following[following]
    entries = entries[entries < count]
    return to_int64(entries[entries + lengths[entries] <= count])
