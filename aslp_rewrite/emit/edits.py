"""Writes instruction edits into a permuted file, and finds the bytes that they overwrite."""

import numpy as np

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.emit.move import require_no_overflow
from aslp_rewrite.model.laid_out_file import LaidOutFile
from aslp_rewrite.model.rewrite_map import RewriteMap
from aslp_rewrite.util.arrays import Int64Array, copy_ranges, view_unaligned

_DISPLACEMENT_SIZE = 4


def apply_edits(rewrite_map: RewriteMap, destination: LaidOutFile) -> None:
    """Write every patch into `destination`, whose units have been copied, and resolve the patches' references."""
    (patches, references, contents), elf = rewrite_map.edits, destination.elf
    if not len(patches):
        return
    shift = rewrite_map.compute_shifts(rewrite_map.linked, destination.layout)
    offsets = elf.to_file_offsets(patches.address + shift[patches.unit])
    copy_ranges(elf.data, offsets, contents, patches.contents_offset, patches.size)
    field_addresses = references.field_address + shift[patches.unit[references.patch]]
    displacements = references.target_address + shift[references.target] - field_addresses - _DISPLACEMENT_SIZE
    require_no_overflow(references.field_address, displacements.astype(np.int32) != displacements)
    view_unaligned(elf.data, "<i4")[elf.to_file_offsets(field_addresses)] = displacements


def find_edited_ranges(rewrite_map: RewriteMap, prepared: ElfFile) -> tuple[Int64Array, Int64Array]:
    """Return the start and end offsets of the bytes of `prepared` that patches overwrite.

    The part of a patch past its unit's end overwrites nothing, since the unit grows.
    """
    patches, units = rewrite_map.edits.patches, rewrite_map.units
    sizes = (units.start[patches.unit] + units.size[patches.unit] - patches.address).clip(0, patches.size)
    offsets = prepared.to_file_offsets(patches.address)
    return offsets, offsets + sizes
