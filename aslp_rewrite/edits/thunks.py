"""Thunks: a two-byte jump is redirected to a near jump after its function, so that its target can move away."""

from dataclasses import dataclass

import numpy as np

from aslp_rewrite.model.edits import NO_EDITS, InstructionEdits, Patches, PatchReferences
from aslp_rewrite.util.arrays import Columns, Int64Array, find_floor_index, mark_run_starts, to_int64, view_unaligned

THUNK_SIZE = 5

_DISPLACEMENT_SIZE = _FDE_RANGE_SIZE = 4
# The patches of one thunk, in order. The last is absent if the function has no FDE.
_SHORT_JUMP, _NEAR_JUMP, _FDE_RANGE = range(3)


@dataclass(frozen=True)
class Thunks(Columns):
    unit: Int64Array
    jump_field: Int64Array  # the address of the two-byte jump's displacement
    address: Int64Array  # of the near jump
    target_address: Int64Array
    target: Int64Array
    fde_range_field: Int64Array  # the address of pc_range in the function's FDE, or 0
    fde_range: Int64Array  # the pc_range that covers the function's thunks, or 0


def build_thunk_edits(thunks: Thunks, near_jump: bytes, unit_starts: Int64Array) -> InstructionEdits:
    """Return one edit for each of `thunks`. `near_jump` is an instruction that ends with a 32-bit displacement."""
    count, jump_size = len(thunks), len(near_jump)
    if not count:
        return NO_EDITS
    index, has_fde = np.arange(count), thunks.fde_range_field != 0
    short_displacements = (thunks.address - thunks.jump_field - 1).astype(np.uint8).tobytes()
    contents = near_jump + short_displacements + thunks.fde_range.astype("<u4").tobytes()
    short_jumps = Patches(index, thunks.unit, thunks.jump_field, np.full(count, 1), jump_size + index)
    near_jumps = Patches(index, thunks.unit, thunks.address, np.full(count, jump_size), np.full(count, 0))
    fde_ranges = Patches(
        edit=index,
        unit=find_floor_index(unit_starts, thunks.fde_range_field),
        address=thunks.fde_range_field,
        size=np.full(count, _FDE_RANGE_SIZE),
        contents_offset=jump_size + count + _FDE_RANGE_SIZE * index,
    )
    patches = Patches.join([short_jumps, near_jumps, fde_ranges[has_fde]])
    patches = patches[np.argsort(patches.edit, kind="stable")]
    references = PatchReferences(
        patch=np.flatnonzero(mark_run_starts(patches.edit)) + _NEAR_JUMP,
        field_address=near_jumps.end - _DISPLACEMENT_SIZE,
        target_address=thunks.target_address,
        target=thunks.target,
    )
    return InstructionEdits(patches, references, np.frombuffer(contents, np.uint8))


def extract_thunks(edits: InstructionEdits, unit_starts: Int64Array) -> tuple[Thunks, bytes]:
    """Invert `build_thunk_edits`. Raises ValueError if `edits` has any other kind of edit."""
    patches, references = edits.patches, edits.references
    first = np.flatnonzero(mark_run_starts(patches.edit))
    patch_counts = np.diff(first, append=len(patches))
    if len(references) != len(first) or (patch_counts <= _NEAR_JUMP).any():
        raise ValueError(
            f"{len(first)} edits with {len(patches)} patches and {len(references)} references are not thunks"
        )
    has_fde = patch_counts > _FDE_RANGE
    near_jumps, fde_ranges = patches[first + _NEAR_JUMP], patches[first[has_fde] + _FDE_RANGE]
    fde_range_field, fde_range = np.zeros((2, len(first)), np.int64)
    fde_range_field[has_fde] = fde_ranges.address
    fde_range[has_fde] = to_int64(view_unaligned(edits.contents, "<u4")[fde_ranges.contents_offset])
    thunks = Thunks(
        unit=near_jumps.unit,
        jump_field=patches.address[first + _SHORT_JUMP],
        address=near_jumps.address,
        target_address=references.target_address,
        target=references.target,
        fde_range_field=fde_range_field,
        fde_range=fde_range,
    )
    near_jump = edits.contents[: near_jumps.size.max(initial=0)].tobytes()
    if not _are_equal(edits, build_thunk_edits(thunks, near_jump, unit_starts)):
        raise ValueError(f"some of the {len(first)} edits are not thunks")
    return thunks, near_jump


def _are_equal(first: InstructionEdits, second: InstructionEdits) -> bool:
    arrays = (
        [*edits.patches.get_columns(), *edits.references.get_columns(), edits.contents] for edits in (first, second)
    )
    return all(map(np.array_equal, *arrays))
