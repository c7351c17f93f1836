"""The RELR table for a layout. Its size must be known before the regions have addresses."""

import numpy as np

from aslp_rewrite.elf.relocations import encode_relr
from aslp_rewrite.model.rewrite_map import RewriteMap
from aslp_rewrite.util.arrays import AnyArray, Int64Array, find_floor_index, mark_run_starts, to_int64


def build_relr_table(rewrite_map: RewriteMap, unit_addresses: Int64Array) -> AnyArray:
    """Return the entries for `unit_addresses`.

    Each region is encoded separately, so the size depends only on the offsets inside regions.
    """
    unit = find_floor_index(rewrite_map.units.start, rewrite_map.relr_addresses)
    field_addresses = rewrite_map.relr_addresses + (unit_addresses - rewrite_map.units.start)[unit]
    region = find_floor_index(to_int64([region.first_unit for region in rewrite_map.regions]), unit)
    order = np.lexsort((field_addresses, region))
    return encode_relr(field_addresses[order], rewrite_map.header.word_size, mark_run_starts(region[order]))
