"""Writes range and location lists for moved addresses. Every entry becomes absolute, so no list needs a base."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from aslp_rewrite.dwarf.encoding import encode_fixed, encode_leb, encode_literal, join_columns, splice_ranges
from aslp_rewrite.dwarf.lists import Entries, ListReader
from aslp_rewrite.dwarf.sections import Contribution, iter_contributions
from aslp_rewrite.elf.writer import to_byte_array
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model.address_map import AddressMap, SplitRanges
from aslp_rewrite.util.arrays import (
    BoolArray,
    ByteArray,
    Int64Array,
    find_floor_index,
    sort_unique,
    to_int64,
    view_unaligned,
)

_HEADER_TAIL_SIZE = 8  # version, address size, segment size and the count of offsets


class WrittenLists(NamedTuple):
    data: ByteArray
    map_offsets: Callable[[Int64Array], Int64Array]  # from a list's old offset to its new one
    added: Int64Array  # the offset of the list for each extra range


def move_addresses(
    data: ByteArray,
    field_offsets: Int64Array,
    word_size: int,
    address_map: AddressMap,
    is_end: BoolArray | bool = False,
) -> None:
    """Translate the addresses at `field_offsets` of `data` in place. `is_end` marks exclusive end addresses."""
    words = view_unaligned(data, f"<u{word_size}")
    values = to_int64(words[field_offsets])
    words[field_offsets] = values + address_map.get_shift(values, is_end)


def write_lists(
    reader: ListReader, word_size: int, address_map: AddressMap, extra: tuple[Int64Array, Int64Array]
) -> WrittenLists:
    """Return the section of `reader`, translated, with one new list for each (begin, end) range in `extra`."""
    data = np.frombuffer(reader.data, np.uint8).copy()
    move_addresses(data, sort_unique(to_int64(reader.operands)), word_size, address_map)
    entries = reader.get_entries()
    ranges = entries[entries.end >= 0]
    subranges = address_map.split_ranges(ranges.begin, ranges.end)
    if reader.list_kind.has_expressions:
        # A location's range lies in one function, and its views are counted by entry.
        subranges = SplitRanges(*(column[np.diff(subranges.range_index, prepend=-1) != 0] for column in subranges))
    write = _write_dwarf5_lists if reader.name == reader.list_kind.section else _write_dwarf4_lists
    return write(reader, data, word_size, entries, subranges, address_map.split_ranges(*extra))


def _terminate_lists(
    subranges: SplitRanges, body: ByteArray, sizes: Int64Array, terminator_size: int, first_offset: int
) -> tuple[ByteArray, Int64Array]:
    """Return `body` with a terminator after the entries of each `range_index`, and the offset of each list."""
    list_sizes = to_int64(np.bincount(subranges.range_index, sizes))
    data = np.insert(body, np.repeat(np.cumsum(list_sizes), terminator_size), 0)
    return data, first_offset + np.cumsum(list_sizes + terminator_size) - list_sizes - terminator_size


def _write_dwarf4_lists(
    reader: ListReader, data: ByteArray, word_size: int, entries: Entries, subranges: SplitRanges, extra: SplitRanges
) -> WrittenLists:
    """Rewrite lists in place, since a .dwo file may have offsets into the section. A list that grows is appended."""
    words, ranges = view_unaligned(data, f"<u{word_size}"), entries[entries.end >= 0]
    # A tombstone base address stays, and the reader has skipped the entries that are relative to it.
    bases = entries[(entries.end < 0) & (entries.begin < 1 << 47)]
    words[bases.field_offset + word_size] = 0
    field_offset = ranges.field_offset[subranges.range_index]
    words[field_offset], words[field_offset + word_size] = (
        subranges.begin + subranges.shift,
        subranges.end + subranges.shift,
    )
    list_offset = ranges.list_offset[subranges.range_index]
    grown = sort_unique(ranges.list_offset[np.bincount(subranges.range_index, minlength=len(ranges)) > 1])
    rows = np.flatnonzero(np.isin(list_offset, grown))
    rows = rows[np.argsort(list_offset[rows], kind="stable")]
    grown_ranges = SplitRanges(find_floor_index(grown, list_offset[rows]), *(column[rows] for column in subranges[1:]))
    new = SplitRanges(*map(np.append, grown_ranges, extra._replace(range_index=extra.range_index + len(grown))))
    body, sizes = join_columns(
        [encode_fixed(new.begin + new.shift, word_size), encode_fixed(new.end + new.shift, word_size)]
    )
    appended, offsets = _terminate_lists(new, body, sizes, 2 * word_size, len(data))

    def map_offsets(old: Int64Array) -> Int64Array:
        row = find_floor_index(grown, old)
        return np.where(np.append(grown, -1)[row] == old, np.append(offsets[: len(grown)], 0)[row], old)

    return WrittenLists(np.append(data, appended), map_offsets, offsets[len(grown) :])


def _read_offset_table(reader: ListReader, contribution: Contribution, entries: Entries) -> Int64Array:
    table = contribution.body_offset + _HEADER_TAIL_SIZE
    count = int.from_bytes(reader.data[table - 4 : table], "little")
    table_end = table + count * contribution.offset_size
    if table_end > contribution.end:
        raise DamagedError(
            f"{reader.name}+{contribution.offset:#x}: offset_entry_count={count} exceeds its unit_length"
        )
    previous = int(find_floor_index(entries.field_offset, table_end - 1))
    if previous >= 0 and entries.expression_offset[previous] > contribution.offset:
        raise DamagedError(f"the list entry at {reader.name}+{entries.field_offset[previous]:#x} overlaps a header")
    return to_int64(np.frombuffer(reader.data[table:table_end], f"<u{contribution.offset_size}"))


def _write_dwarf5_lists(
    reader: ListReader, data: ByteArray, word_size: int, entries: Entries, subranges: SplitRanges, extra: SplitRanges
) -> WrittenLists:
    def encode_start_length(ranges: SplitRanges) -> tuple[ByteArray, Int64Array]:
        kind = encode_literal(len(ranges.begin), reader.list_kind.base_address + 2)
        return join_columns(
            [
                kind,
                encode_fixed(ranges.begin + ranges.shift, word_size),
                encode_leb((ranges.end - ranges.begin).clip(0)),
            ]
        )

    body, subrange_sizes = encode_start_length(subranges)
    sizes = np.zeros(len(entries), np.int64)
    sizes[entries.end >= 0] = np.bincount(subranges.range_index, subrange_sizes)
    contributions = list(iter_contributions(reader.data, reader.name, _HEADER_TAIL_SIZE))
    tables = [_read_offset_table(reader, contribution, entries) for contribution in contributions]
    spliced = splice_ranges(data, entries.field_offset, entries.expression_offset, body, sizes)
    for contribution, old in zip(contributions, tables, strict=True):
        table, count = contribution.body_offset + _HEADER_TAIL_SIZE, len(old)
        body_start, new_table, end = spliced.map_offsets(
            to_int64([contribution.body_offset, table, contribution.end])
        ).tolist()
        fields = view_unaligned(spliced.data, f"<u{contribution.offset_size}")
        fields[body_start - contribution.offset_size] = end - body_start
        fields[new_table + contribution.offset_size * np.arange(count)] = spliced.map_offsets(table + old) - new_table
    if not len(extra.range_index):
        return WrittenLists(spliced.data, spliced.map_offsets, to_int64())
    appended, offsets = _terminate_lists(
        extra, *encode_start_length(extra), 1, len(spliced.data) + 4 + _HEADER_TAIL_SIZE
    )
    header = (_HEADER_TAIL_SIZE + len(appended)).to_bytes(4, "little") + bytes([5, 0, word_size, 0, 0, 0, 0, 0])
    return WrittenLists(np.concatenate([spliced.data, to_byte_array(header), appended]), spliced.map_offsets, offsets)
