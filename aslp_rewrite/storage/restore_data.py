"""Restore data: the bytes of a prepared file that moving the units back does not reproduce."""

from typing import NamedTuple

from aslp_rewrite.util.arrays import ByteArray, Int64Array

# A prepared file may be larger than a permuted one by its alignment gaps, and by debug info that is stored compressed.
_MAX_EXPANSION, _GAP_ALLOWANCE = 100, 64 << 20


class RestoreSummary(NamedTuple):
    """Describes the prepared file."""

    build_id: str  # in hexadecimal
    size: int
    is_complete: bool  # false if debug info was rewritten or stripped without a stored copy
    carried_hash: str  # of the non-allocated sections that outputs copy
    map_offset: int


class SavedRanges(NamedTuple):
    """Sorted, disjoint ranges of the prepared file."""

    offset: Int64Array
    size: Int64Array
    contents: ByteArray  # of all ranges, concatenated


def get_max_original_size(permuted_size: int) -> int:
    """Return the largest prepared file that `restore` rebuilds from a file of `permuted_size` bytes."""
    return _MAX_EXPANSION * permuted_size + _GAP_ALLOWANCE
