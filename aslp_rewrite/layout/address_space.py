"""Assigns each segment group an address within the window that the file may occupy."""

from aslp_rewrite.errors import AslpError
from aslp_rewrite.layout.program_headers import get_segment_constraint
from aslp_rewrite.layout.randomness import RandomStream
from aslp_rewrite.layout.reach import (
    SIGNED_REACH,
    compute_max_growth,
    is_near_reach_limit,
)
from aslp_rewrite.layout.segment_groups import SegmentGroup
from aslp_rewrite.model.rewrite_map import RewriteMap, SegmentConstraint
from aslp_rewrite.options import Options
from aslp_rewrite.util.arrays import align_up

_MIB = 1 << 20
# Well above every distribution's vm.mmap_min_addr.
_MIN_ADDRESS = _MIB
# mmap(MAP_32BIT) allocates from 1 GiB up, and the heap starts just above the program.
_MAX_FIXED_ADDRESS = (1 << 30) - 16 * _MIB
# The kernel maps a PIE's whole span for a moment, which counts against RLIMIT_AS.
_PIE_SPREAD = 16 * _MIB
# The loader reserves the holes in a library, so they count against RLIMIT_AS and RLIMIT_MEMLOCK.
_MIN_LIBRARY_SPREAD, _LIBRARY_SPREAD_FRACTION = 64 << 10, 0.05


def _get_linked_span(rewrite_map: RewriteMap) -> int:
    return rewrite_map.regions[-1].end - rewrite_map.regions[0].start


def assign_group_addresses(
    rewrite_map: RewriteMap, groups: list[SegmentGroup], options: Options, rng: RandomStream
) -> list[int]:
    """Return an address for each of `groups`. The first has the headers, and loaders need it to be the lowest."""
    header, segment_constraint, padding = (
        rewrite_map.header,
        get_segment_constraint(rewrite_map),
        options.padding / 100,
    )
    if header.word_size == 4 and rewrite_map.regions[-1].end + compute_max_growth(rewrite_map, padding) > 1 << 32:
        raise AslpError("the permuted file may not fit in a 32-bit address space", "use --padding 0")
    alignment = max(group.align for group in groups)
    sizes = [align_up(group.size, alignment) for group in groups]
    low, high = compute_address_window(rewrite_map, options.spread)
    slack = max((high - align_up(low, alignment) - sum(sizes)) // alignment, 0)
    is_pinned = segment_constraint == SegmentConstraint.PINNED or is_near_reach_limit(rewrite_map, padding)
    if is_pinned:
        low, slack = rewrite_map.regions[0].start, 0
    order = list(range(1, len(groups)))
    if header.is_fixed_address and segment_constraint == SegmentConstraint.FREE and not is_pinned:
        order = [order[index] for index in rng.draw_permutation(len(order))]
    holes = rng.draw_sorted_below(slack + 1, len(order)).tolist() or [slack]
    holes.insert(0, rng.draw_below(holes[0] + 1) if header.is_fixed_address else 0)
    addresses, position = [0] * len(groups), align_up(low, alignment)
    for index, hole in zip([0, *order], holes, strict=False):
        addresses[index] = position + hole * alignment
        position += sizes[index]
    return addresses


def compute_address_window(rewrite_map: RewriteMap, spread: int | None) -> tuple[int, int]:
    """Return the range that the file may occupy. Without a `spread`, the program keeps its large free ranges."""
    header, start, span = rewrite_map.header, rewrite_map.regions[0].start, _get_linked_span(rewrite_map)
    reach = SIGNED_REACH - header.overshoot
    if not header.is_fixed_address:
        default = max(_MIN_LIBRARY_SPREAD, int(span * _LIBRARY_SPREAD_FRACTION)) if header.is_library else _PIE_SPREAD
        return start, start + min(span + (default if spread is None else spread), reach)
    low = max(_MIN_ADDRESS, header.undershoot)
    if spread is not None:
        low = max(low, start)
        return low, min(low + span + spread, reach)
    # The largest free range of an i386 process starts at the program's end.
    return low, min(start + span if header.word_size == 4 else _MAX_FIXED_ADDRESS, reach)
