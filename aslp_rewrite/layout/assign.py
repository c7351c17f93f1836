"""Computes a layout in three steps: units within regions, regions within segment groups, and the groups' addresses."""

import numpy as np

from aslp_rewrite.layout.address_space import assign_group_addresses
from aslp_rewrite.layout.packing import Blocks, permute_slots, shuffle_blocks
from aslp_rewrite.layout.randomness import RandomStream
from aslp_rewrite.layout.reach import (
    compute_gap_budget,
    find_unshuffled_regions,
)
from aslp_rewrite.layout.relr import build_relr_table
from aslp_rewrite.layout.segment_groups import arrange_segment_groups
from aslp_rewrite.model.rewrite_map import Layout, Pin, RewriteMap, ShuffleMode
from aslp_rewrite.options import Options
from aslp_rewrite.util.arrays import Int64Array, to_int64


def assign_addresses(rewrite_map: RewriteMap, options: Options, seed: int | None) -> Layout:
    """Return a random layout for `rewrite_map`. A `seed` of None uses the operating system's entropy."""
    rng = RandomStream(seed)
    padding = options.padding / 100
    offsets, sizes = _arrange_units(rewrite_map, padding, rng)
    groups = arrange_segment_groups(rewrite_map, sizes, rng)
    starts = np.zeros(len(rewrite_map.regions), np.int64)
    for group, address in zip(groups, assign_group_addresses(rewrite_map, groups, options, rng), strict=True):
        starts[group.regions] = address + to_int64(group.offsets)
    return Layout(offsets + rewrite_map.repeat_per_unit(starts), starts, starts + sizes)


def _arrange_units(rewrite_map: RewriteMap, padding: float, rng: RandomStream) -> tuple[Int64Array, Int64Array]:
    """Return each unit's offset in its region, and each region's size. `padding` is a fraction."""
    linked, unit_sizes, units = rewrite_map.linked, rewrite_map.compute_output_sizes(), rewrite_map.units
    region_start = rewrite_map.repeat_per_unit(linked.region_start)
    offsets, sizes = units.start - region_start, linked.region_end - linked.region_start
    is_unshuffled = find_unshuffled_regions(rewrite_map, padding)
    for index, region in enumerate(rewrite_map.regions):
        unit_rows = region.units
        if region.shuffle_mode == ShuffleMode.SHUFFLED and not is_unshuffled[index]:
            blocks = Blocks(offsets[unit_rows], unit_sizes[unit_rows], units.align[unit_rows])
            budget = compute_gap_budget(region.end - region.start, padding)
            offsets[unit_rows], size = _shuffle_between_pins(blocks, units.pins[unit_rows], region.align, budget, rng)
            # Symbols such as _end keep their alignment.
            sizes[index] = size + (sizes[index] - size) % 8
        elif region.shuffle_mode == ShuffleMode.SLOTS:
            offsets[unit_rows] = permute_slots(offsets[unit_rows], units.pins[unit_rows], rng)
    for index, region in enumerate(rewrite_map.regions):
        if region.shuffle_mode == ShuffleMode.RELR:
            sizes[index] = build_relr_table(rewrite_map, offsets + region_start).nbytes
    return offsets, sizes


def _shuffle_between_pins(
    blocks: Blocks, pins: Int64Array, alignment: int, gap_budget: int, rng: RandomStream
) -> tuple[Int64Array, int]:
    """Like `shuffle_blocks`, but a first or last block stays there if `pins` says so. The last keeps `alignment`."""
    count, offsets = len(pins), blocks.residue.copy()
    first, stop = int(pins[0] & Pin.FIRST != 0), count - int(pins[-1] & Pin.LAST != 0)
    end = int(blocks.size[0]) * first
    if first < stop:
        movable = blocks.reorder(np.arange(first, stop))
        offsets[first:stop], size = shuffle_blocks(movable._replace(residue=movable.residue - end), gap_budget, rng)
        offsets[first:stop] += end
        end += size
    if first <= stop < count:
        offsets[-1] = end + (offsets[-1] - end) % alignment
        end = int(offsets[-1] + blocks.size[-1])
    return offsets, end
