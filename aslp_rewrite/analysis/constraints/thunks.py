"""Plans the thunks that let a function move independently of the target of its two-byte jump.

The jump is redirected to a five-byte jump at the function's end.
"""

from functools import cache

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, AtomLinks, combine_constraints, link_atoms
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.edits.thunks import THUNK_SIZE, Thunks
from aslp_rewrite.elf.call_frame_instructions import find_last_rule_change
from aslp_rewrite.model.rewrite_map import ConstraintReason, Pin
from aslp_rewrite.util.arrays import BoolArray, Int64Array, mark_run_starts, to_int64
from aslp_rewrite.x86.decode import Operands

_MAX_SHORT_DISPLACEMENT = 127


def plan_thunks(
    program: Program, jumps: Operands, is_end_in_use: BoolArray, links: AtomLinks
) -> tuple[Thunks, AdjacencyConstraints]:
    """Return the thunks for `jumps`, in terms of atoms, and the constraints for the jumps that can have none.

    `is_end_in_use` masks the atoms whose padding may be executed or read. `links` has every other constraint.
    """
    atoms, fdes = program.atoms, program.frames.fdes
    source, target = atoms.find(jumps.field_address), atoms.find(jumps.target)
    fde = program.find_fde(jumps.field_address)
    can_have_thunk = ~is_end_in_use[source] & _can_extend_fde(program, jumps, fde, atoms.body_end[source])
    # A jump without a thunk links more atoms, which can take away the room for another thunk.
    while True:
        constraints = link_atoms(source[~can_have_thunk], target[~can_have_thunk], ConstraintReason.SHORT_JUMP)
        starts_unit = links.to_previous | combine_constraints(program, constraints).to_previous == 0
        unit = np.cumsum(starts_unit)
        rows = np.flatnonzero(can_have_thunk & (unit[source] != unit[target]))
        atom, is_first = source[rows], mark_run_starts(source[rows])
        index_in_function = np.arange(len(rows)) - np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        address = atoms.body_end[atom] + THUNK_SIZE * index_in_function
        can_grow = np.append(starts_unit, True)[atom + 1] & (links.pins[atom] & Pin.LAST == 0)
        fits = can_grow | (address + THUNK_SIZE <= atoms.end[atom])
        fits &= address - jumps.field_address[rows] - 1 <= _MAX_SHORT_DISPLACEMENT
        if fits.all():
            break
        can_have_thunk[rows[~fits]] = False
    fde, thunks_end = fde[rows], np.zeros(len(atoms), np.int64)
    thunks_end[atom] = address + THUNK_SIZE
    size_field = np.append(fdes.start_field + fdes.width, 0)[fde]
    size = (thunks_end[atom] - np.append(fdes.start, 0)[fde]) * (fde >= 0)
    thunks = Thunks(atom, jumps.field_address[rows], address, jumps.target[rows], target[rows], size_field, size)
    return thunks, constraints


def _can_extend_fde(program: Program, jumps: Operands, fde: Int64Array, function_end: Int64Array) -> BoolArray:
    """Return a mask of the `jumps` whose unwind rules are those in force at `function_end`, where a thunk goes."""
    can_extend: BoolArray = (fde < 0) & (program.find_fde(function_end - 1) < 0)
    rows = np.flatnonzero(fde >= 0)
    fdes, find_change = program.frames.fdes[fde[rows]], cache(find_last_rule_change)
    extents = zip(fdes.cfi_address.tolist(), (fdes.cfi_end - fdes.cfi_address).tolist(), strict=True)
    change = to_int64([find_change(program.elf.read_bytes(address, size).tobytes()) for address, size in extents])
    can_extend[rows] = (
        (change >= 0) & (fdes.start + change <= jumps.instruction_address[rows]) & (fdes.end == function_end[rows])
    )
    # A jump to the next function's entry could also be a jump to this function's end.
    can_extend &= jumps.target != function_end
    return can_extend
