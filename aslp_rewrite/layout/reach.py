"""Files so large that the order of their units decides whether every 32-bit field still reaches its target.

Whether a rewrite succeeds must not depend on the seed, so this module uses bounds over all layouts, not the chosen one.
"""

import math

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.layout.program_headers import compute_load_alignments
from aslp_rewrite.model.rewrite_map import RewriteMap, ShuffleMode
from aslp_rewrite.util.arrays import BoolArray, Int64Array, to_int64

SIGNED_REACH = (1 << 31) - c.PAGE
# Gaps must not push a program that nearly fills its code model's reach beyond it.
_MAX_PADDED_SIZE = 256 << 20
# The most that rounding a gap or a region's size adds.
_ROUNDING = 16


def compute_gap_budget(size: int, padding: float) -> int:
    """Return the bytes of random gaps for a region of `size` bytes. `padding` is a fraction."""
    return math.ceil(min(size, _MAX_PADDED_SIZE) * padding)


def compute_max_growth(rewrite_map: RewriteMap, padding: float) -> int:
    """Return an upper bound on how far any region's end moves up, in a layout with no holes between segments."""
    units, regions = rewrite_map.units, rewrite_map.regions
    growth = int((rewrite_map.compute_output_sizes() - units.size).sum() + 2 * units.align.sum())
    growth += sum(c.PAGE + _ROUNDING + 2 * region.align for region in regions) + 2 * sum(
        compute_load_alignments(rewrite_map)
    )
    growth += sum(
        compute_gap_budget(r.end - r.start, padding) for r in regions if r.shuffle_mode == ShuffleMode.SHUFFLED
    )
    return growth + rewrite_map.header.word_size * len(rewrite_map.relr_addresses)


def is_near_reach_limit(rewrite_map: RewriteMap, padding: float) -> bool:
    """Return whether some layout could overflow a field. Such a file keeps its segments in order and in place."""
    header = rewrite_map.header
    highest = rewrite_map.regions[-1].end + compute_max_growth(rewrite_map, padding) + header.overshoot
    return header.word_size == 8 and highest + (header.undershoot if header.is_fixed_address else 0) > SIGNED_REACH


def find_unshuffled_regions(rewrite_map: RewriteMap, padding: float) -> BoolArray:
    """Return a mask of the regions that extend out of reach, whose units must therefore keep their offsets."""
    limit = SIGNED_REACH - compute_max_growth(rewrite_map, padding)
    return np.array([region.end > limit and rewrite_map.header.word_size == 8 for region in rewrite_map.regions])


def compute_shift_bounds(rewrite_map: RewriteMap, padding: float) -> tuple[Int64Array, Int64Array]:
    """Return the lowest and the highest shift of each target, over all layouts of a file that is near the limit."""
    units, regions, linked = rewrite_map.units, rewrite_map.regions, rewrite_map.linked
    growth = compute_max_growth(rewrite_map, padding)
    # A region moves down by at most the gaps before it, and the size of a RELR table.
    gaps = linked.region_start - np.append(linked.region_start[0], linked.region_end[:-1])
    gaps += [(region.end - region.start) * (region.shuffle_mode == ShuffleMode.RELR) for region in regions]
    code_size = sum(region.end - region.start for region in regions if region.is_code)
    slack = code_size * to_int64([region.is_code for region in regions])
    down, up = np.cumsum(gaps) + slack, growth + slack
    is_shuffled = rewrite_map.repeat_per_unit(~find_unshuffled_regions(rewrite_map, padding))
    below = is_shuffled * (units.start - rewrite_map.repeat_per_unit(linked.region_start))
    above = is_shuffled * (rewrite_map.repeat_per_unit(linked.region_end) - units.start - units.size)
    lowest = np.concatenate([below + rewrite_map.repeat_per_unit(down), down, down, [down.max(), 0]])
    highest = np.concatenate([above + rewrite_map.repeat_per_unit(up), up, up, [up.max(), 0]])
    return -lowest, highest
