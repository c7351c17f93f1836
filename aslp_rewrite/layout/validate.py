"""A fast consistency check of a layout, before anything is written. `verify` is the thorough one."""

import numpy as np

from aslp_rewrite.errors import AslpError
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap, ShuffleMode


def validate_layout(rewrite_map: RewriteMap, layout: Layout) -> None:
    """Raise AslpError if a unit of `layout` is misaligned, overlaps another or lies outside its region."""
    sizes = rewrite_map.compute_output_sizes()
    sizes[rewrite_map.repeat_per_unit([region.shuffle_mode == ShuffleMode.RELR for region in rewrite_map.regions])] = 0
    start, end = layout.address, layout.address + sizes
    # Starts and ends can be sorted separately, since disjoint ranges end in the order that they start.
    sorted_starts, sorted_ends = np.sort(start[sizes > 0]), np.sort(end[sizes > 0])
    region_start, region_end = map(rewrite_map.repeat_per_unit, (layout.region_start, layout.region_end))
    addresses_by_fault = {
        "misaligned": start[(start - rewrite_map.units.start) & (rewrite_map.units.align - 1) != 0],
        "overlapping": sorted_starts[1:][sorted_starts[1:] < sorted_ends[:-1]],
        "misplaced": start[(start < region_start) | (end > region_end)],
    }
    for fault, addresses in addresses_by_fault.items():
        if len(addresses):
            cause = f"the new layout has {fault} units, one of them at {addresses[0]:#x}"
            raise AslpError(cause, "report this as a bug, with the file")
