"""Arranges regions within their segments, and segments within their groups."""

import itertools
from typing import NamedTuple

from aslp_rewrite.elf import constants as c
from aslp_rewrite.layout.program_headers import compute_load_alignments, get_relro, group_loads
from aslp_rewrite.layout.randomness import RandomStream
from aslp_rewrite.model.rewrite_map import Pin, Region, RewriteMap, ShuffleMode
from aslp_rewrite.util.arrays import Int64Array, align_up, to_int64

# After a region with a larger alignment than this, the offset in the page is no longer random.
_MAX_HARMLESS_ALIGNMENT = 64


class SegmentGroup(NamedTuple):
    """Segments that stay adjacent. `offsets` has the offset of each of `regions` from the group's start."""

    regions: list[int]
    offsets: list[int]
    size: int
    align: int


def arrange_segment_groups(rewrite_map: RewriteMap, sizes: Int64Array, rng: RandomStream) -> list[SegmentGroup]:
    """Return the groups in linked order. `sizes` has the new size of each region."""
    return [_arrange_group(rewrite_map, loads, sizes, rng) for loads in _list_loads_by_group(rewrite_map)]


def _list_loads_by_group(rewrite_map: RewriteMap) -> list[list[int]]:
    groups = group_loads(rewrite_map)
    return [list(loads) for _, loads in itertools.groupby(range(len(groups)), groups.__getitem__)]


def _arrange_group(rewrite_map: RewriteMap, loads: list[int], sizes: Int64Array, rng: RandomStream) -> SegmentGroup:
    alignments = compute_load_alignments(rewrite_map)
    regions: list[int] = []
    offsets: list[int] = []
    size = 0
    for load in loads:
        members = _draw_region_order(rewrite_map, load, rng)
        starts, end = _arrange_segment(
            rewrite_map, members, sizes, alignments[load], _is_linked_for_large_pages(rewrite_map, load), rng
        )
        # Two segments cannot share a page.
        size += align_up(size - min(starts) // c.PAGE * c.PAGE, alignments[load]) - size
        regions += members
        offsets += [size + start for start in starts]
        size = align_up(size + end, c.PAGE)
    return SegmentGroup(regions, offsets, size, max(alignments[load] for load in loads))


def _is_linked_for_large_pages(rewrite_map: RewriteMap, load_index: int) -> bool:
    """Return whether the segment was linked for pages larger than 4 KiB, and so keeps its address modulo p_align."""
    return [segment for segment in rewrite_map.segments if segment.type == c.PT_LOAD][load_index].align > c.PAGE


def _draw_region_order(rewrite_map: RewriteMap, load: int, rng: RandomStream) -> list[int]:
    """Return the regions of PT_LOAD `load`, with each run of unpinned code regions permuted."""
    members = [index for index, region in enumerate(rewrite_map.regions) if region.load_index == load]
    pins, fixed_first = rewrite_map.units.pins, members[0] if _is_linked_for_large_pages(rewrite_map, load) else -1

    def is_movable(index: int) -> bool:
        region = rewrite_map.regions[index]
        is_pinned = (pins[region.first_unit] | pins[region.stop_unit - 1]) & (Pin.FIRST | Pin.LAST)
        return region.is_code and not is_pinned and index != fixed_first

    order: list[int] = []
    for movable, group in itertools.groupby(members, is_movable):
        run = to_int64(list(group))
        order += (run[rng.draw_permutation(len(run))] if movable else run).tolist()
    return order


def _get_adjacent_gap(rewrite_map: RewriteMap, index: int) -> int | None:
    """Return the distance that region `index` must keep from the end of the preceding region, or None."""
    regions = rewrite_map.regions
    is_adjacent = index < len(regions) and rewrite_map.units.pins[regions[index].first_unit] & Pin.ADJACENT
    return regions[index].start - regions[index - 1].end if is_adjacent else None


def _arrange_segment(
    rewrite_map: RewriteMap,
    members: list[int],
    sizes: Int64Array,
    alignment: int,
    keeps_residue: bool,
    rng: RandomStream,
) -> tuple[list[int], int]:
    """Return the offsets of the regions `members` from an address with `alignment`, and the offset of their end."""
    relro, regions = get_relro(rewrite_map), rewrite_map.regions
    relro_rows = [
        row for row, index in enumerate(members) if relro and relro.address <= regions[index].start < relro.end
    ]
    starts: list[int] = []
    position = regions[members[0]].start % alignment if keeps_residue else 0
    if relro_rows:
        starts = _arrange_relro(rewrite_map, members[: relro_rows[-1] + 1], sizes, alignment, keeps_residue)
        position = starts[-1] + int(sizes[members[relro_rows[-1]]])
    previous = regions[members[len(starts) - 1]] if starts else None
    for row, index in enumerate(members[len(starts) :], len(starts)):
        region, follows_relro = regions[index], relro_rows[-1:] == [row - 1]
        if (gap := _get_adjacent_gap(rewrite_map, index)) is not None:
            position += gap
        else:
            if relro and previous and follows_relro and previous.end <= relro.end:
                position += (relro.end - position) % c.PAGE
            if index and (row or not keeps_residue) and _needs_random_gap(region, previous, follows_relro):
                position += rng.draw_below(c.PAGE)
            position += (region.start - position) % region.align
        starts.append(position)
        position += int(sizes[index])
        previous = region
    return starts, position


def _arrange_relro(
    rewrite_map: RewriteMap, members: list[int], sizes: Int64Array, alignment: int, keeps_residue: bool
) -> list[int]:
    """Return the offsets of `members`, the regions of a segment up to the last one that RELRO protects.

    RELRO works on whole pages, so the last region keeps its offset in the page and the others grow downwards.
    """
    regions = rewrite_map.regions
    starts: list[int] = []
    position, following = regions[members[-1]].end % alignment, None
    for index in reversed(members):
        gap = _get_adjacent_gap(rewrite_map, following) if following else None
        position -= int(sizes[index]) + (gap or 0)
        position -= (position - regions[index].start) % regions[index].align
        starts.insert(0, position)
        following = index
    if not keeps_residue:
        return starts
    # The first region, with those that must stay adjacent to it, returns to its linked offset instead.
    count = next((row for row in range(1, len(members)) if _get_adjacent_gap(rewrite_map, members[row]) is None), None)
    shift = regions[members[0]].start % alignment - starts[0]
    step = max(c.PAGE, *(regions[index].align for index in members))
    fixed = [start + shift for start in starts[:count]]
    return fixed + [start + align_up(shift, step) for start in starts[len(fixed) :]]


def _needs_random_gap(region: Region, previous: Region | None, follows_relro: bool) -> bool:
    """Return whether `region` gets a random page offset: it starts a segment, the code, writable data or .bss."""
    if previous is None or follows_relro:
        return True
    follows_aligned = previous.align > _MAX_HARMLESS_ALIGNMENT and region.shuffle_mode == ShuffleMode.SHUFFLED
    return follows_aligned or region.is_nobits > previous.is_nobits or region.is_code > previous.is_code
