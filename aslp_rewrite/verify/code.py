"""Checks that each decoded branch, RIP-relative operand and fall-through reaches the same target in both files."""

import numpy as np

from aslp_rewrite.util.arrays import Int64Array, find_floor_index, is_in_sorted, sort_unique, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.disassembly import PLT_NAMES, Disassembly

_JMP, _THUNK_SIZE = 0xE9, 5


def check_code(comparison: Comparison, disassembly: Disassembly, relocated: Int64Array) -> None:
    """Check the operands in `disassembly`, except the fields in `relocated`, whose relocations are checked instead."""
    claimed, (field_address, width, target, is_branch) = comparison.claimed, disassembly.operands
    comparison.findings.checked["instructions"] = disassembly.instruction_count
    field_shift = claimed.get_shifts(field_address)
    is_separated = claimed.contains(target) & (claimed.get_shifts(target) != field_shift)
    is_rel32 = width == 4
    is_changed = np.where(
        is_rel32,
        comparison.compute_value_deltas(field_address, 4) != 0,
        comparison.new.read(field_address + field_shift, "i1") != comparison.old.read(field_address, "i1"),
    )
    in_plt = comparison.old.is_in_sections(field_address, PLT_NAMES)
    # An unchanged operand whose target is not a function may be data that decodes as an instruction.
    is_certain = is_changed | (is_in_sorted(target, disassembly.entries) | in_plt) & ~(
        in_plt & (target == field_address + 4)
    )
    # An operand that partly overlaps a relocated field is spurious: preceding data has desynchronised the decoder.
    is_unrelocated = np.searchsorted(relocated, field_address - 4) == np.searchsorted(relocated, field_address + width)
    comparison.findings.add_unchecked(
        int((is_unrelocated & is_separated & ~is_certain).sum()), "possible references among bytes that seem to be data"
    )
    rows = is_unrelocated & is_rel32 & (is_certain | ~is_separated) & (claimed.contains(target) | is_changed)
    rows &= is_changed | is_separated | (target != field_address + 4)
    shifts = comparison.compute_target_shifts(field_address[rows], 4, field_shift[rows])
    is_correct = claimed.is_expected_shift(
        target[rows], shifts, ~is_branch[rows] | ~is_changed[rows] & ~is_in_sorted(target[rows], disassembly.entries)
    )
    if claimed.has_prepared_original:
        # Without its relocation, an address operand may be biased from any object.
        is_correct |= ~is_branch[rows] & claimed.is_any_unit_shift(shifts)
    # A missing weak function stays at address 0. The unused jump of a PLT entry may point there too, unpatched.
    is_correct |= (target[rows] == 0) & ((shifts == 0) | claimed.matches_shift(field_address[rows], shifts))
    comparison.record_results("references", field_address[rows], 4, target[rows], is_correct)
    rows = ~is_rel32 & is_certain & (is_separated | is_changed) & is_unrelocated
    _check_short_jumps(comparison, field_address[rows], target[rows])
    comparison.findings.checked["references"] += int((~is_rel32 & ~rows).sum())
    ends = disassembly.fall_through_targets
    separated = ends[claimed.get_shifts(ends - 1) != claimed.get_shifts(ends)]
    separated = separated[~comparison.old.is_in_sections(separated, PLT_NAMES)]
    comparison.findings.add_differences(
        separated - 1, claimed.translate(separated - 1), "it no longer falls through to", separated
    )


def _check_short_jumps(comparison: Comparison, field_address: Int64Array, target: Int64Array) -> None:
    """Check that each rel8 jump at `field_address` reaches a thunk that jumps to the new address of `target`."""
    moved = comparison.claimed.translate(field_address)
    thunk = moved + 1 + comparison.new.read(moved, "i1")
    is_correct = (comparison.new.read(thunk, "u1") == _JMP) & (
        thunk + _THUNK_SIZE + comparison.new.read(thunk + 1, "<i4") == comparison.claimed.translate(target)
    )
    comparison.record_results("references", field_address, 1, target, is_correct)
    comparison.thunks.update(thunk[is_correct].tolist())
    comparison.mark_checked(thunk[is_correct], _THUNK_SIZE)
    symbols = comparison.old.symtab
    order = np.flatnonzero(symbols.has_address & (symbols.size > 0))
    order = order[np.argsort(symbols.value[order])]
    if len(order):
        overwritten_address = (thunk - moved + field_address)[is_correct]
        containing_symbol = order[find_floor_index(symbols.value[order], field_address[is_correct])]
        is_inside_symbol = overwritten_address < (symbols.value + symbols.size)[containing_symbol]
        comparison.findings.add_differences(
            overwritten_address[is_inside_symbol], thunk[is_correct][is_inside_symbol], "a thunk overwrites it"
        )


def check_i386_plt(comparison: Comparison, disassembly: Disassembly, got_base: int) -> None:
    """Check that each i386 PLT entry still refers to its GOT slot."""
    field_address, value, from_ebx = disassembly.slot_operands.T
    target = value + got_base * from_ebx & 0xFFFFFFFF
    shifts = comparison.compute_target_shifts(
        field_address, 4, comparison.claimed.get_shifts(to_int64([got_base])) * from_ebx
    )
    comparison.record_results(
        "references", field_address, 4, target, comparison.claimed.is_expected_shift(target, shifts, False)
    )


def check_thunk_addresses(comparison: Comparison, pointer_targets: Int64Array) -> None:
    """Check that no thunk that `check_code` found covers one of `pointer_targets`, which may be a buffer in code."""
    targets = sort_unique(pointer_targets[comparison.claimed.contains(pointer_targets)])
    thunks, moved = to_int64(sorted(comparison.thunks)), comparison.claimed.translate(targets)
    is_overwritten = moved < np.append(thunks + _THUNK_SIZE, 0)[find_floor_index(thunks, moved)]
    comparison.findings.add_differences(targets[is_overwritten], moved[is_overwritten], "a thunk overwrites it")
