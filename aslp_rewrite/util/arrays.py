"""Aliases for array types, and vectorised helpers that every package uses."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aslp_rewrite.util.threads import map_in_threads

Int64Array = NDArray[np.int64]
ByteArray = NDArray[np.uint8]
BoolArray = NDArray[np.bool_]
AnyArray = NDArray[Any]

_COPY_CHUNK = 1 << 22
_SEARCH_CHUNK = 1 << 16
# Ranges are copied in blocks of a power of two, up to this.
_MAX_BLOCK_SIZE = 256
_COPY_BATCH = 1 << 19


class Columns:
    """Base of dataclasses whose fields are arrays of one length: the columns of a table."""

    def get_columns(self) -> list[AnyArray]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.get_columns()[0])

    def __getitem__(self, rows: AnyArray | slice) -> Self:
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_:
            rows = np.flatnonzero(rows)
        size = 0 if isinstance(rows, slice) else rows.nbytes
        return type(self)(*map_in_threads(lambda column: column[rows], self.get_columns(), size))

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        parts = list(zip(*(table.get_columns() for table in tables), strict=True))
        return cls(*map_in_threads(np.concatenate, parts, sum(part.nbytes for part in parts[0])))


def to_int64(values: Any = ()) -> Int64Array:
    return np.asarray(values, dtype=np.int64)


def view_unaligned(data: ByteArray, dtype: str) -> AnyArray:
    """Return a view of `data` whose element i is the field of type `dtype` that starts at byte i."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))


def find_floor_index(starts: AnyArray, values: AnyArray | int) -> Int64Array:
    """Return the index of the last element of the sorted `starts` at or below each of `values`, or -1."""
    if np.size(values) <= _SEARCH_CHUNK:
        return to_int64(np.searchsorted(starts, values, side="right") - 1)
    queries = np.asarray(values)
    rows = np.empty(queries.shape, np.int64)

    def search_chunk(first: int) -> None:
        part = slice(first, first + _SEARCH_CHUNK)
        rows[part] = find_floor_index(starts, queries[part])

    map_in_threads(search_chunk, range(0, len(rows), _SEARCH_CHUNK))
    return rows


def is_in_sorted(values: AnyArray, sorted_set: AnyArray) -> BoolArray:
    if not len(sorted_set):
        return np.zeros(len(values), bool)
    mask: BoolArray = sorted_set[find_floor_index(sorted_set, values)] == values
    return mask


def sort_unique(values: AnyArray) -> AnyArray:
    """Return the distinct `values`, sorted. np.unique imports numpy.ma, which takes longer than most small jobs."""
    ordered = np.sort(values)
    return ordered[mark_run_starts(ordered)]


def mark_run_starts(values: AnyArray) -> BoolArray:
    """Return a mask of the `values` that differ from their predecessor, including the first."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start


def mark_covered(count: int, first: AnyArray, stop: AnyArray) -> BoolArray:
    """Return a mask of the indices below `count` that lie in any of the ranges [first, stop)."""
    depth = np.bincount(first, minlength=count + 1) - np.bincount(np.maximum(first, stop), minlength=count + 1)
    return np.cumsum(depth[:count]) > 0


def expand_ranges(first: Int64Array, stop: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return every value of the ranges [first, stop), and the index of the range that each came from."""
    counts = np.maximum(stop - first, 0)
    range_index = np.repeat(np.arange(len(first)), counts)
    return np.arange(len(range_index)) + (first - (np.cumsum(counts) - counts))[range_index], range_index


def merge_overlapping(starts: Int64Array, ends: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Return the union of the ranges [starts, ends), sorted. Ranges that only touch are not merged."""
    if not len(starts):
        return starts, ends
    order = np.argsort(starts, kind="stable")
    starts, max_ends = starts[order], np.maximum.accumulate(ends[order])
    run_starts = np.flatnonzero(np.append(True, starts[1:] >= max_ends[:-1]))
    return starts[run_starts], max_ends[np.append(run_starts[1:], len(starts)) - 1]


def copy_bytes(destination: ByteArray, source: ByteArray | int) -> None:
    """Copy `source`, or fill with it if it is an integer. Threads help, since page faults dominate the time."""

    def copy_chunk(start: int) -> None:
        part = slice(start, start + _COPY_CHUNK)
        destination[part] = source if isinstance(source, int) else source[part]

    map_in_threads(copy_chunk, range(0, len(destination), _COPY_CHUNK))


def copy_ranges(
    destination: ByteArray,
    destination_offsets: Int64Array,
    source: ByteArray,
    source_offsets: Int64Array,
    size: Int64Array,
) -> None:
    """Copy `size` bytes from each of `source_offsets` to the matching one of `destination_offsets`.

    Each range is covered by blocks of one size, of which the last may overlap its predecessor.
    """
    jobs = []
    width = np.minimum(1 << np.frexp(size)[1].astype(np.int64) >> 1, _MAX_BLOCK_SIZE)
    for row in np.flatnonzero(size > _COPY_BATCH).tolist():
        copy_bytes(destination[destination_offsets[row] :][: size[row]], source[source_offsets[row] :][: size[row]])
        width[row] = 0
    for block in sort_unique(width[width > 0]).tolist():
        rows = np.flatnonzero(width == block)
        edges = np.flatnonzero(mark_run_starts(np.cumsum(size[rows]) // _COPY_BATCH))[1:]
        jobs += [(block, batch) for batch in np.split(rows, edges)]

    def copy_blocks(job: tuple[int, Int64Array]) -> None:
        block, rows = job
        index, range_index = expand_ranges(rows * 0, -(-size[rows] // block))
        row = rows[range_index]
        offset = np.minimum(index * block, size[row] - block)
        view_unaligned(destination, f"V{block}")[destination_offsets[row] + offset] = view_unaligned(
            source, f"V{block}"
        )[source_offsets[row] + offset]

    map_in_threads(copy_blocks, jobs, int(size.sum()))


def align_up(value: int, alignment: int) -> int:
    return -(-value // alignment) * alignment
