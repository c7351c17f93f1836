"""Checks that each field with a static relocation changed by the shift of its symbol or of its target."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.util.arrays import BoolArray, Int64Array, find_floor_index, is_in_sorted, sort_unique, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.disassembly import PLT_NAMES, Disassembly
from aslp_rewrite.verify.image import SECTION, Image
from aslp_rewrite.verify.relocations import (
    GOT_NAMES,
    RELOCATION_TYPES,
    SHUFFLED_DATA_NAMES,
    DynamicEntries,
    StaticEntries,
    is_after_rip_modrm,
)

_MAX_ELEMENT_SIZE = 16
_R_386_TLS_IE = 15
_ADDEND_OFFSET = 16


class _DecodedFields(NamedTuple):
    """What the original's bytes and disassembly show about the field of each static relocation."""

    width: Int64Array
    value: Int64Array
    pc_relative_target: Int64Array  # the target, if the field is PC-relative
    is_operand: BoolArray  # of a branch, or RIP-relative
    is_branch: BoolArray
    is_undecoded: BoolArray  # a RIP-relative operand after an invalid byte, whose instruction has an unknown end
    is_in_data: BoolArray


def check_static_relocations(
    comparison: Comparison,
    static: StaticEntries,
    dynamic: DynamicEntries,
    disassembly: Disassembly,
    got_base: int,
) -> Int64Array:
    """Check the fields of `static`, and return the targets of those that only take an address."""
    old, types, field_address = comparison.old, RELOCATION_TYPES[comparison.old.word_size], static.field_address
    fields = _decode_fields(old, static, disassembly)
    is_exact, is_plausible, target = _match_each_base(comparison, static, fields, got_base)
    is_ambiguous = _find_ambiguous_operands(comparison, static, fields)
    is_exact, is_plausible = is_exact & ~is_ambiguous, is_plausible & ~is_ambiguous
    takes_address = is_in_sorted(field_address, disassembly.address_operands)
    takes_address |= fields.is_in_data & np.isin(static.type, types.absolute)
    _check_biased_pointers(comparison, static, target, takes_address)
    # A relaxed TLS sequence holds a constant, unless it still has the address of a GOT slot.
    is_exact |= (
        np.isin(static.type, types.thread_local)
        & (comparison.compute_value_deltas(field_address, 4) == 0)
        & ~((static.type == _R_386_TLS_IE) & old.is_in_sections(fields.value & 0xFFFFFFFF, GOT_NAMES))
    )
    # lld leaves a field zero if the loader overwrites it from r_addend.
    rows = ~(
        (fields.value == 0) & is_in_sorted(field_address, sort_unique(dynamic.field_address)) & (old.word_size == 8)
    )
    is_correct = is_exact | is_plausible
    comparison.record_results("references", field_address[rows], fields.width[rows], target[rows], is_correct[rows])
    comparison.findings.add_unchecked(
        int((is_plausible & ~is_exact & rows).sum()), "references to a section symbol whose target object is ambiguous"
    )
    addends = old.read_words(dynamic.entry[(dynamic.type == types.relative) & (old.word_size == 8)] + _ADDEND_OFFSET)
    return np.append(target[takes_address], addends)


def _decode_fields(image: Image, static: StaticEntries, disassembly: Disassembly) -> _DecodedFields:
    types, field_address, operands = RELOCATION_TYPES[image.word_size], static.field_address, disassembly.operands
    width = np.where(np.isin(static.type, types.wide), 8, 4)
    value = np.where(width == 8, image.read(field_address, "<i8"), image.read(field_address, "<i4"))
    row = find_floor_index(operands.field_address, field_address)
    is_operand = np.append(operands.field_address, -1)[row] == field_address
    target = np.where(is_operand, np.append(operands.target, 0)[row], field_address + value)
    is_branch = is_operand & np.append(operands.is_branch, False)[row]
    is_undecoded = disassembly.is_undecoded(field_address) & is_after_rip_modrm(image, field_address)
    is_undecoded &= (image.word_size == 8) & (width == 4) & ~np.isin(static.type, types.absolute)
    # An immediate of unknown size may follow an undecoded operand, so its target is 0 to 4 bytes above this address.
    min_target = field_address + 4 + value
    undecoded_target = np.where(image.is_in_sections(min_target + 4, GOT_NAMES), min_target + 7 & -8, min_target)
    target = np.where(is_undecoded, undecoded_target, target)
    is_in_data = ~image.is_in_sections(field_address, image.code_section_names)
    # A relative vtable's entry counts from before its field, so it must be rounded up to its GOT slot.
    target = np.where(np.isin(static.type, types.relaxable) & is_in_data, target + 7 & -8, target)
    return _DecodedFields(width, value, target, is_operand | is_undecoded, is_branch, is_undecoded, is_in_data)


def _match_each_base(
    comparison: Comparison, static: StaticEntries, fields: _DecodedFields, got_base: int
) -> tuple[BoolArray, BoolArray, Int64Array]:
    """Read each field as GOT-relative, PC-relative and absolute, as far as its type allows after relaxation.

    Return the masks of `match_symbol_shifts` for any of those readings, and the target to report.
    """
    claimed, types = comparison.claimed, RELOCATION_TYPES[comparison.old.word_size]
    field_address, is_i386 = static.field_address, comparison.old.word_size == 4
    is_relaxable, is_pc_relative = np.isin(static.type, types.relaxable), np.isin(static.type, types.pc_relative)
    is_relaxed_constant = (is_relaxable | np.isin(static.type, types.thread_local)) & ~fields.is_operand
    may_be_got_relative = np.isin(static.type, types.got_relative) | is_relaxed_constant & is_i386
    may_be_pc_relative = is_pc_relative | is_relaxable & (fields.is_operand | fields.is_in_data) | fields.is_undecoded
    readings: list[tuple[BoolArray, Int64Array, Int64Array | int]] = [
        (may_be_got_relative, fields.value + got_base, claimed.get_shifts(to_int64([got_base]))),
        (may_be_pc_relative, fields.pc_relative_target, claimed.get_shifts(field_address)),
        (np.isin(static.type, types.absolute) | is_relaxed_constant, fields.value, 0),
    ]
    has_unknown_base = is_pc_relative & ~fields.is_operand
    any_exact, any_plausible = np.zeros(len(field_address), bool), np.zeros(len(field_address), bool)
    reported_target = np.zeros(len(field_address), np.int64)
    for applies, target, base_shift in readings:
        target = target & 0xFFFFFFFF if is_i386 else target
        shifts = comparison.compute_target_shifts(field_address, fields.width, base_shift)
        is_exact, is_plausible = match_symbol_shifts(
            comparison, static.symbol, target, shifts, fields.is_branch, has_unknown_base
        )
        is_exact |= np.isin(static.type, types.got_address) & claimed.matches_shift(to_int64([got_base]), shifts)
        any_exact, any_plausible = any_exact | applies & is_exact, any_plausible | applies & is_plausible
        reported_target = np.where(
            applies & (claimed.contains(target) | (reported_target == 0)), target, reported_target
        )
    return any_exact, any_plausible, reported_target


def _find_ambiguous_operands(comparison: Comparison, static: StaticEntries, fields: _DecodedFields) -> BoolArray:
    """Return a mask of the undecoded operands that did not move with the highest data address that they may mean."""
    old, claimed, field_address = comparison.old, comparison.claimed, static.field_address
    max_target = field_address + 8 + fields.value
    shifts = comparison.compute_target_shifts(field_address, fields.width, claimed.get_shifts(field_address))
    mask: BoolArray = (
        fields.is_undecoded
        & (old.symtab.type[static.symbol] == SECTION)
        & old.is_in_sections(max_target, SHUFFLED_DATA_NAMES)
        & (old.find_section_indices(max_target) == old.find_section_indices(old.symtab.value[static.symbol]))
        & ~claimed.matches_shift(max_target, shifts)
    )
    return mask


def _check_biased_pointers(
    comparison: Comparison, static: StaticEntries, targets: Int64Array, takes_address: BoolArray
) -> None:
    """Check that a pointer to just before an otherwise unreferenced object, such as `array - 1`, moved with it."""
    old, symbols = comparison.old, comparison.old.symtab
    objects = np.flatnonzero(
        symbols.has_address & (symbols.size > 0) & old.is_in_sections(symbols.value, SHUFFLED_DATA_NAMES)
    )
    objects = objects[np.argsort(symbols.value[objects])]
    starts, ends, sorted_targets = symbols.value[objects], (symbols.value + symbols.size)[objects], np.sort(targets)
    is_referenced = np.searchsorted(sorted_targets, ends) > np.searchsorted(sorted_targets, starts)
    is_referenced |= is_in_sorted(
        starts, sort_unique(symbols.value[static.symbol[symbols.type[static.symbol] != SECTION]])
    )
    rows = np.flatnonzero(takes_address & (symbols.type[static.symbol] == SECTION) & ~is_in_sorted(targets, starts))
    following = np.searchsorted(starts, targets[rows])
    start = np.append(starts, 0)[following]
    is_biased = ~np.append(is_referenced, True)[following] & (start - targets[rows] <= _MAX_ELEMENT_SIZE)
    section = old.find_section_indices(symbols.value[static.symbol[rows]])
    is_biased &= (old.find_section_indices(start) == section) & (old.find_section_indices(targets[rows]) == section)
    is_biased &= comparison.claimed.get_shifts(start) != comparison.claimed.get_shifts(targets[rows])
    addresses = static.field_address[rows[is_biased]]
    comparison.findings.add_differences(
        addresses, comparison.claimed.translate(addresses), "it no longer points just before", start[is_biased]
    )


def match_symbol_shifts(
    comparison: Comparison,
    symbol: Int64Array,
    target: Int64Array,
    shifts: Int64Array,
    is_branch: BoolArray,
    has_unknown_base: BoolArray,
) -> tuple[BoolArray, BoolArray]:
    """Compare `shifts`, by which each field's `target` moved, with the shift that its .symtab index `symbol` requires.

    Return a mask of the exact matches, and a mask of the fields with an ambiguous target that match some unit's shift.
    """
    old, claimed, symbols = comparison.old, comparison.claimed, comparison.old.symtab
    value, has_address = symbols.value[symbol], symbols.has_address[symbol]
    is_section_symbol = (symbols.type[symbol] == SECTION) | (symbol == 0)
    is_plt_or_got = old.is_in_sections(target, PLT_NAMES + GOT_NAMES)
    is_decided_by_target = is_section_symbol | is_branch | is_plt_or_got | ~has_address
    is_exact = is_decided_by_target & claimed.contains(target) & claimed.matches_shift(target, shifts)
    is_exact |= is_section_symbol & ~is_branch & claimed.is_expected_shift(target, shifts, True)
    is_exact |= (
        has_address
        & ~is_section_symbol
        & ~(is_branch & claimed.contains(target))
        & claimed.is_expected_shift(value, shifts, symbols.size[symbol] == 0)
    )
    is_exact |= ~has_address & (shifts == 0) & (~claimed.contains(target) | ~is_branch & ~is_plt_or_got)
    # An entry that counts from its table's start has a `target` that is too high by its offset in the table.
    entries = np.flatnonzero(has_unknown_base & (is_section_symbol | ~has_address) & ~is_exact)
    is_exact[entries] = _matches_table_relative_target(comparison, target[entries], shifts[entries])
    # In an exact build a section's symbol is its object's, whatever the addend.
    is_exact |= (
        is_section_symbol
        & has_address
        & ~is_branch
        & ~old.is_in_sections(value, (".text",))
        & claimed.matches_shift(value, shifts)
    )
    is_ambiguous = (
        is_section_symbol & has_address & ~is_branch & old.is_in_sections(value, (*SHUFFLED_DATA_NAMES, ".text"))
    )
    is_ambiguous &= (
        ~old.is_in_sections(target)
        | (old.find_section_indices(target) != old.find_section_indices(value))
        | has_unknown_base & ~old.is_in_sections(value, (".text",))
    )
    return is_exact, is_ambiguous & claimed.is_any_unit_shift(shifts) & (shifts != 0)


def _matches_table_relative_target(comparison: Comparison, target: Int64Array, shifts: Int64Array) -> BoolArray:
    """Return a mask of the `shifts` that belong to a unit at most `max_table_size` bytes below each `target`."""
    claimed, max_table_size = comparison.claimed, 1 << 20
    unit_shifts = claimed.wrap_shifts(claimed.shift)
    order = np.lexsort((claimed.start, unit_shifts))
    is_match = np.zeros(len(target), bool)
    first, stop = (
        np.searchsorted(unit_shifts[order], shifts),
        np.searchsorted(unit_shifts[order], shifts, side="right"),
    )
    for step in range(int((stop - first).max(initial=0))):
        unit = order[np.minimum(first + step, len(order) - 1)]
        is_match |= (
            (first + step < stop) & (claimed.start[unit] <= target + 8) & (target - claimed.end[unit] < max_table_size)
        )
    return is_match
