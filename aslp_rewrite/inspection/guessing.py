"""Estimates the min-entropy of a function's or object's address: -log2 of the best single guess's success rate.

The attacker has the original file and this tool, and so knows the distribution of layouts under the default options.
The rate is averaged over the functions or objects, so one that moves with a known neighbour counts as guessed.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aslp_rewrite.elf import constants as c
from aslp_rewrite.layout.address_space import compute_address_window
from aslp_rewrite.layout.packing import Blocks, shuffle_blocks
from aslp_rewrite.layout.program_headers import compute_load_alignments, get_relro, get_segment_constraint, group_loads
from aslp_rewrite.layout.randomness import RandomStream
from aslp_rewrite.layout.reach import compute_gap_budget, find_unshuffled_regions, is_near_reach_limit
from aslp_rewrite.model.rewrite_map import Pin, Region, RewriteMap, SegmentConstraint
from aslp_rewrite.options import Options

_PADDING = Options().padding / 100
_SAMPLED_GAP_COUNT, _MAX_SAMPLED_LAYOUTS = 2048, 128


class GuessingBits(NamedTuple):
    """-log2 of the best guess's probability of success. The kernel's own ASLR comes on top."""

    address: float
    given_neighbour: float  # once the address of the one that precedes it in the original is known


def estimate_bits(rewrite_map: RewriteMap, regions: list[Region]) -> GuessingBits:
    """Return the bits for the functions or objects of the shuffled `regions`."""
    member_count = pair_count = 0
    expected_addresses = expected_neighbours = 0.0
    for region in regions:
        members = rewrite_map.units.member_count[region.units]
        if members.any():
            in_region = _estimate_offset_probabilities(rewrite_map, region)
            expected_addresses += float(members @ _estimate_address_probabilities(rewrite_map, region, in_region))
            occupied = np.flatnonzero(members)
            expected_neighbours += float(members.sum() - len(occupied) + in_region[occupied[1:]].sum())
            member_count, pair_count = member_count + int(members.sum()), pair_count + int(members.sum()) - 1
    return GuessingBits(_to_bits(expected_addresses, member_count), _to_bits(expected_neighbours, pair_count))


def _to_bits(success_count: float, guess_count: int) -> float:
    return round(math.log2(guess_count / success_count), 1) if guess_count else 0.0


def _estimate_offset_probabilities(rewrite_map: RewriteMap, region: Region) -> NDArray[np.float64]:
    """Return, for each unit of `region`, the probability of its likeliest offset from another unit or from the start.

    Either it directly follows that point after the commonest gap, or it is at one of the evenly likely aligned offsets.
    """
    units = rewrite_map.units[region.units]
    if len(units) == 1 or find_unshuffled_regions(rewrite_map, _PADDING)[rewrite_map.regions.index(region)]:
        return np.ones(len(units))
    blocks, rng = Blocks(units.start - region.start, units.size, units.align), RandomStream(0)
    gaps = []
    for _ in range(min(-(-_SAMPLED_GAP_COUNT // len(units)), _MAX_SAMPLED_LAYOUTS)):
        offsets, _size = shuffle_blocks(blocks, compute_gap_budget(region.end - region.start, _PADDING), rng)
        order = np.argsort(offsets, kind="stable")
        gaps.append((np.diff(offsets[order]) - units.size[order[:-1]]) // units.align[order[1:]])
    follows_directly = np.bincount(np.concatenate(gaps).clip(0)).max() / sum(map(len, gaps)) / len(units)
    # A distance includes all of the largest unit or none of it, so that unit's size adds no possible offsets.
    probabilities = np.maximum(
        follows_directly, units.align / (2 * (units.size.sum() - units.size.max()) + units.align)
    )
    return np.where(units.pins & Pin.FIRST, 1.0, probabilities)


def _estimate_address_probabilities(
    rewrite_map: RewriteMap, region: Region, offset_probabilities: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the probability of each unit's likeliest address, given that of its likeliest offset in `region`."""
    units, relro = rewrite_map.units[region.units], get_relro(rewrite_map)
    load = [segment for segment in rewrite_map.segments if segment.type == c.PT_LOAD][region.load_index]
    step = max(compute_load_alignments(rewrite_map))
    position_count = _count_segment_positions(rewrite_map, region, step)
    has_page_offset = load.align <= c.PAGE and not (relro and relro.address <= region.start < relro.end)
    offset_count = max(c.PAGE // region.align, 1) if has_page_offset else 1
    # Offsets that differ by a multiple of the region's step give the same address from different starts.
    at_likeliest = offset_probabilities / (position_count * offset_count)
    uniform = units.align / max(position_count * step, region.end - region.start)
    probabilities: NDArray[np.float64] = np.maximum(at_likeliest, uniform).clip(max=1)
    return probabilities


def _count_segment_positions(rewrite_map: RewriteMap, region: Region, step: int) -> float:
    """Return 1 / the probability of the likeliest address, a multiple of `step`, for the segment of `region`."""
    map_header, segment_constraint, groups = (
        rewrite_map.header,
        get_segment_constraint(rewrite_map),
        group_loads(rewrite_map),
    )
    low, high = compute_address_window(rewrite_map, None)
    slack = high - low - (rewrite_map.regions[-1].end - rewrite_map.regions[0].start) - step * len(groups)
    rank, count = groups[region.load_index], groups[-1]
    if (
        segment_constraint == SegmentConstraint.PINNED
        or is_near_reach_limit(rewrite_map, _PADDING)
        or not (rank or map_header.is_fixed_address)
    ):
        return 1
    if not rank or (map_header.is_fixed_address and segment_constraint == SegmentConstraint.FREE):
        # The first group lies below all others. Those are in random order, so each is uniform over the window.
        peak_density = 1.0 if rank or not count else (count + 1) * math.log(max(slack / step, 2))
    else:
        # The holes are sorted uniform numbers, and that of a given rank has a beta distribution.
        mode = (rank - 1) / max(count - 1, 1)
        peak_density = rank * math.comb(count, rank) * mode ** (rank - 1) * (1 - mode) ** (count - rank)
    return max(slack / step / peak_density, 1)
