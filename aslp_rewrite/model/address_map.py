"""Translates the addresses of one layout to units, and to the addresses of another layout."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap
from aslp_rewrite.util.arrays import BoolArray, Int64Array, expand_ranges, find_floor_index, to_int64

# Ranges that span several runs describe compile units, which overlap only where the linker folded code.
_MAX_OVERLAP_COUNT = 256


class SplitRanges(NamedTuple):
    """Address ranges that each lie in one run, in the source layout."""

    range_index: Int64Array  # of the input range that each was split from
    begin: Int64Array
    end: Int64Array
    shift: Int64Array


class AddressMap(NamedTuple):
    """One run [start, end) for each non-empty unit of the source layout, sorted by address.

    An address outside every run has the shift 0, which the linker's tombstone values for discarded code need.
    """

    unit: Int64Array
    start: Int64Array
    end: Int64Array
    shift: Int64Array

    def find_run(self, addresses: Int64Array) -> Int64Array:
        """Return the index of the run that contains each address, or else ends at it, or else -1."""
        run = find_floor_index(self.start, addresses)
        return np.where(addresses <= self.end[run], run, -1)

    def contains(self, addresses: Int64Array) -> BoolArray:
        """Return a mask of the `addresses` inside a run or at its end."""
        return self.find_run(addresses) >= 0

    def find_unit(self, address: int) -> int | None:
        """Return the unit that contains `address`, or None."""
        if not int(self.start[0]) <= address < int(self.end[-1]):
            return None
        run = find_floor_index(self.start, address)
        return int(self.unit[run]) if address < self.end[run] else None

    def find_floor_units(self, addresses: Int64Array) -> Int64Array:
        """Return the last unit that starts at or below each address, or the lowest unit if there is none."""
        return to_int64(self.unit[find_floor_index(self.start, addresses).clip(0)])

    def get_shift(self, addresses: Int64Array, is_end: BoolArray | bool = False) -> Int64Array:
        """Return the shift of each address. Where `is_end` is set, return that of the preceding byte."""
        run = self.find_run(addresses - is_end)
        return np.where(run >= 0, self.shift[run], 0)

    def split_ranges(self, begin: Int64Array, end: Int64Array) -> SplitRanges:
        """Split each range [begin, end) at run boundaries. A range that begins outside every run stays whole."""
        first = self.find_run(begin)
        last = np.where(first < 0, first, np.maximum(find_floor_index(self.start, end - 1), first))
        if (split_count := int((last - first).sum())) > _MAX_OVERLAP_COUNT * len(self.start):
            cause = f"splitting address ranges {split_count:,} times among {len(self.start):,} units is not supported"
            raise UnsupportedError(cause, "use --strip-debug")
        run, range_index = expand_ranges(first, last + 1)
        begin, end, is_mapped = begin[range_index], end[range_index], run >= 0
        return SplitRanges(
            range_index=range_index,
            begin=np.where(is_mapped, np.maximum(begin, self.start[run]), begin),
            end=np.where(is_mapped, np.minimum(end, self.end[run]), end),
            shift=self.shift[run] * is_mapped,
        )


def build_address_map(
    rewrite_map: RewriteMap, source: Layout, destination: Layout | None = None, sizes: Int64Array | None = None
) -> AddressMap:
    """Return the map from `source` to `destination`, which defaults to the linker's layout.

    `sizes` has each unit's size, or 0 to omit it. It defaults to the sizes in `source`: edits may enlarge a unit.
    """
    if sizes is None:
        is_linked = source.address is rewrite_map.units.start
        sizes = rewrite_map.units.size if is_linked else rewrite_map.compute_output_sizes()
    units = np.flatnonzero(sizes)
    units = units[np.argsort(source.address[units])]
    start, new_addresses = (
        source.address[units],
        rewrite_map.units.start if destination is None else destination.address,
    )
    return AddressMap(unit=units, start=start, end=start + sizes[units], shift=new_addresses[units] - start)
