"""Moves every unit from one layout to another, and patches every fixup.

The same steps rewrite a file and restore it: only the destination's layout differs.
"""

from collections.abc import Callable

import numpy as np

from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.layout.reach import compute_shift_bounds, is_near_reach_limit
from aslp_rewrite.model.laid_out_file import LaidOutFile
from aslp_rewrite.model.rewrite_map import FixupBase, FixupKind, Fixups, RewriteMap
from aslp_rewrite.util.arrays import AnyArray, BoolArray, copy_ranges, find_floor_index, view_unaligned
from aslp_rewrite.util.threads import map_in_threads

_DTYPES = {FixupKind.WORD64: "<i8", FixupKind.SIGNED32: "<i4", FixupKind.UNSIGNED32: "<u4", FixupKind.WRAPPING32: "<u4"}


def copy_units(rewrite_map: RewriteMap, source: LaidOutFile, destination: LaidOutFile) -> None:
    """Copy the bytes of every unit from its address in `source` to its address in `destination`."""
    size = rewrite_map.units.size * rewrite_map.mark_copied_units()
    source_offsets, destination_offsets = (
        source.elf.to_file_offsets(source.layout.address),
        destination.elf.to_file_offsets(destination.layout.address),
    )
    # The first unit starts with the headers, which the destination has already.
    headers_size = source.elf.headers_size
    source_offsets[0], destination_offsets[0], size[0] = (
        source_offsets[0] + headers_size,
        destination_offsets[0] + headers_size,
        size[0] - headers_size,
    )
    copy_ranges(destination.elf.data, destination_offsets, source.elf.data, source_offsets, size)


def patch_fixups(rewrite_map: RewriteMap, source: LaidOutFile, destination: LaidOutFile) -> None:
    """Write each fixup's field to `destination`: its value in `source`, plus shift(target), minus shift(base)."""
    shift, starts = rewrite_map.compute_shifts(source.layout, destination.layout), rewrite_map.units.start
    read_bias = source.elf.to_file_offsets(source.layout.address) - starts
    write_bias = destination.elf.to_file_offsets(destination.layout.address) - starts

    def patch_chunk(chunk: Callable[[], Fixups]) -> None:
        kind, base, field_address, target = chunk()
        first, stop = np.searchsorted(starts, field_address[[0, -1]], side="right")
        units = slice(first - 1, stop)
        counts = np.diff(np.searchsorted(field_address, starts[units]), append=len(field_address))
        values = shift[target]
        values += view_unaligned(source.elf.data, _DTYPES[kind])[field_address + np.repeat(read_bias[units], counts)]
        if base != FixupBase.NONE:
            values -= np.repeat(shift[units], counts) if base == FixupBase.PC else shift[rewrite_map.header.got_target]
        narrowed = values.astype(_DTYPES[kind])
        if kind in (FixupKind.SIGNED32, FixupKind.UNSIGNED32):
            require_no_overflow(field_address, narrowed != values)
        view_unaligned(destination.elf.data, _DTYPES[kind])[field_address + np.repeat(write_bias[units], counts)] = (
            narrowed
        )

    map_in_threads(patch_chunk, rewrite_map.fixups, len(source.elf.data))


def check_worst_case_reach(rewrite_map: RewriteMap, source: LaidOutFile, padding: float) -> None:
    """Refuse a file near the 2 GiB limit if any layout with that `padding`, a fraction, overflows one of its fields."""
    if not is_near_reach_limit(rewrite_map, padding):
        return
    lowest, highest = compute_shift_bounds(rewrite_map, padding)
    current = rewrite_map.compute_shifts(rewrite_map.linked, source.layout)
    for chunk in rewrite_map.fixups:
        kind, base, addresses, target = chunk()
        if kind in (FixupKind.SIGNED32, FixupKind.UNSIGNED32):
            unit = find_floor_index(rewrite_map.units.start, addresses)
            fixed_base = rewrite_map.header.got_target if base == FixupBase.GOT else rewrite_map.anchors.absolute
            base_target = unit if base == FixupBase.PC else np.full(len(unit), fixed_base)
            linked = source.elf.read(addresses + current[unit], _DTYPES[kind]) - current[target] + current[base_target]
            for values in (
                linked + lowest[target] - highest[base_target],
                linked + highest[target] - lowest[base_target],
            ):
                require_no_overflow(addresses, values.astype(_DTYPES[kind]) != values)


def require_no_overflow(field_addresses: AnyArray, is_overflow: BoolArray) -> None:
    """Raise UnsupportedError for the first of the linked `field_addresses` for which `is_overflow` is set."""
    if is_overflow.any():
        cause = f"the field linked at {field_addresses[is_overflow][0]:#x} cannot reach its target in every layout"
        raise UnsupportedError(cause, "use --padding 0, or build it with a larger code model")
