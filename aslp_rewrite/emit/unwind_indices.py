"""Rebuilds the sorted function indices of .eh_frame_hdr and .sframe for a new layout."""

import numpy as np

from aslp_rewrite.elf.eh_frame import FDE_START_OFFSET, read_search_table
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.sframe import read_function_indices
from aslp_rewrite.model.address_map import build_address_map
from aslp_rewrite.model.laid_out_file import LaidOutFile
from aslp_rewrite.model.rewrite_map import RewriteMap, ShuffleMode
from aslp_rewrite.util.arrays import Int64Array, to_int64


def _make_search_keys(functions: Int64Array, fdes: Int64Array) -> Int64Array:
    return functions << 32 | fdes + (1 << 31)


def rebuild_search_table(source: ElfFile, destination: ElfFile) -> None:
    """Rewrite and sort the .eh_frame_hdr of `destination`, from the already patched pc_begin of each FDE."""
    old, table = to_int64(read_search_table(source)), read_search_table(destination)
    headers = [elf.get_section_by_name(".eh_frame_hdr") for elf in (source, destination)]
    frames = [elf.get_section_by_name(".eh_frame") for elf in (source, destination)]
    if not (len(old) and headers[0] and headers[1] and frames[0] and frames[1]):
        return
    old_field = headers[0].address + old[:, 1] + FDE_START_OFFSET
    new_field = old_field + frames[1].address - frames[0].address
    is_pc_relative = (source.read(old_field, "<i4") + old_field - old[:, 0] - headers[0].address) & 0xFFFFFFFF == 0
    function = (destination.read(new_field, "<i4") + new_field * is_pc_relative - headers[1].address).astype(np.int32)
    keys = np.sort(_make_search_keys(to_int64(function), new_field - FDE_START_OFFSET - headers[1].address))
    table[:, 0], table[:, 1] = keys >> 32, (keys & 0xFFFFFFFF) - (1 << 31)


def has_canonical_search_table(elf: ElfFile) -> bool:
    """Return whether `rebuild_search_table` reproduces the order of the entries in `elf`."""
    keys = _make_search_keys(*to_int64(read_search_table(elf)).T)
    return bool((keys[1:] >= keys[:-1]).all())


def rebuild_sframe(rewrite_map: RewriteMap, source: LaidOutFile, destination: LaidOutFile) -> None:
    """Point each entry of the .sframe that was copied to `destination` at its function, and sort the entries again."""
    indices = list(zip(read_function_indices(source.elf), read_function_indices(destination.elf), strict=True))
    if not indices:
        return
    shift, address_map = (
        rewrite_map.compute_shifts(source.layout, destination.layout),
        build_address_map(rewrite_map, source.layout),
    )
    region_of_unit = rewrite_map.repeat_per_unit(np.arange(len(rewrite_map.regions)))
    # The entries of a PLT describe the table, whatever the order of its slots.
    follows_region = rewrite_map.repeat_per_unit(
        [region.shuffle_mode == ShuffleMode.SLOTS for region in rewrite_map.regions]
    )
    is_code = rewrite_map.repeat_per_unit([region.is_code for region in rewrite_map.regions])
    for old, new in indices:
        unit = address_map.find_floor_units(old.function_starts)
        target = np.where(follows_region[unit], rewrite_map.anchors.get_region_start(0) + region_of_unit[unit], unit)
        # The entry of a discarded function points to no code, and keeps its address.
        starts = old.function_starts + shift[target] * is_code[unit]
        order = np.argsort(starts, kind="stable") if old.is_sorted else np.arange(len(starts))
        new.entries[:] = old.entries[order]
        new.entries["start"] = starts[order] - new.bases


def has_canonical_sframe(elf: ElfFile) -> bool:
    """Return whether `rebuild_sframe` gives this order of entries back, from any other layout."""
    return all((np.diff(index.function_starts) > 0).all() for index in read_function_indices(elf))
