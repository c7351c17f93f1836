"""Writes many variable-length records at once, and splices them into a section."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.util.arrays import AnyArray, BoolArray, ByteArray, Int64Array, find_floor_index, to_int64


class Column(NamedTuple):
    """One field of every record: up to a few bytes each, of which `length` are used."""

    cells: AnyArray
    length: Int64Array

    def mask(self, present: BoolArray) -> "Column":
        """Return the column with a length of 0 wherever `present` is false."""
        return Column(self.cells, self.length * present)


def encode_fixed(values: Int64Array, width: int) -> Column:
    return Column(
        np.ascontiguousarray(values, "<i8").view(np.uint8).reshape(-1, 8)[:, :width], np.full(len(values), width)
    )


def encode_literal(count: int, *content: int) -> Column:
    return Column(np.broadcast_to(np.array(content, np.uint8), (count, len(content))), np.full(count, len(content)))


def encode_leb(values: Int64Array, signed: bool = False) -> Column:
    magnitude = np.where(values < 0, ~values, values) << 1 if signed else values
    length = np.ones(len(values), np.int64)
    for digits in range(1, -(-int(magnitude.max(initial=0)).bit_length() // 7)):
        length += magnitude >> 7 * digits != 0
    cells = [
        (values >> 7 * index & 0x7F | (length > index + 1) << 7).astype(np.uint8)
        for index in range(length.max(initial=1))
    ]
    return Column(np.stack(cells, axis=1), length)


def join_columns(columns: list[Column]) -> tuple[ByteArray, Int64Array]:
    """Return the concatenated records whose fields are `columns`, and the size of each record."""
    sizes = to_int64(np.sum([column.length for column in columns], axis=0))
    data, position = np.empty(int(sizes.sum()), np.uint8), np.cumsum(sizes) - sizes
    for cells, length in columns:
        rows = np.flatnonzero(length)
        for index in range(cells.shape[1]):
            rows = rows[length[rows] > index]
            data[position[rows] + index] = cells[rows, index]
        position += length
    return data, sizes


class Spliced(NamedTuple):
    data: ByteArray
    ends: Int64Array
    growth: Int64Array

    def map_offsets(self, offsets: Int64Array) -> Int64Array:
        """Return the new value of each old offset. A replaced range's start maps to its replacement's start."""
        return to_int64(offsets + np.append(self.growth, 0)[find_floor_index(self.ends, offsets)])


def splice_ranges(
    data: ByteArray, starts: Int64Array, ends: Int64Array, replacement: ByteArray, sizes: Int64Array
) -> Spliced:
    """Replace the sorted, disjoint, non-empty ranges [starts, ends) by the next `sizes` bytes of `replacement`."""
    growth = np.cumsum(sizes - (ends - starts))
    result = np.empty(len(data) + int(growth[-1:].sum()), np.uint8)
    is_new = _make_range_mask(len(result), ends + growth - sizes, ends + growth)
    result[is_new] = replacement
    result[~is_new] = data[~_make_range_mask(len(data), starts, ends)]
    return Spliced(result, ends, growth)


def _make_range_mask(size: int, starts: Int64Array, ends: Int64Array) -> BoolArray:
    edges = np.concatenate([[0], np.stack([starts, ends], axis=1).ravel(), [size]])
    return np.repeat(np.arange(len(edges) - 1) % 2 == 1, np.diff(edges))
