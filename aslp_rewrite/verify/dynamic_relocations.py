"""Checks the dynamic relocations, the GOT and .relr.dyn."""

import numpy as np

from aslp_rewrite.util.arrays import Int64Array, find_floor_index, is_in_sorted, sort_unique, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import RELR, Image
from aslp_rewrite.verify.relocations import (
    GOT_NAMES,
    RELOCATION_TYPES,
    DynamicEntries,
    StaticEntries,
)
from aslp_rewrite.verify.static_relocations import match_symbol_shifts

_JUMP_SLOT = 7


def check_dynamic_relocations(comparison: Comparison, dynamic: DynamicEntries, static: StaticEntries) -> None:
    """Check that the r_offset and the addend of each entry of `dynamic` were translated, and then the GOT and RELR."""
    old, findings, word_size = comparison.old, comparison.findings, comparison.old.word_size
    types = RELOCATION_TYPES[word_size]
    addend_field = dynamic.entry + 2 * word_size if word_size == 8 else dynamic.field_address
    addend = old.read_words(addend_field)
    relative = (dynamic.type == types.relative) | (dynamic.type == types.irelative)
    has_symbol = dynamic.symbol != 0
    names = [old.dynsym.names[symbol] for symbol in dynamic.symbol[has_symbol].tolist()]
    in_got = old.is_in_sections(dynamic.field_address, GOT_NAMES)
    findings.register_table_entries(
        dynamic.field_address[has_symbol], (dynamic.field_address + word_size * in_got)[has_symbol], names, "GOT slot"
    )
    findings.register_table_entries(
        dynamic.field_address[relative],
        (dynamic.field_address + word_size * in_got)[relative],
        addend[relative],
        "GOT slot",
    )
    entry_end = dynamic.entry + (3 if word_size == 8 else 2) * word_size
    findings.register_table_entries(dynamic.entry[has_symbol], entry_end[has_symbol], names, "dynamic relocation")
    findings.register_table_entries(
        dynamic.entry[relative], entry_end[relative], addend[relative], "dynamic relocation"
    )
    comparison.check_pointers("dynamic relocations", dynamic.entry, word_size, dynamic.field_address)

    row = find_floor_index(static.field_address, dynamic.field_address)
    symbol = np.where(
        np.append(static.field_address, -1)[row] == dynamic.field_address, np.append(static.symbol, 0)[row], 0
    )
    rows = np.flatnonzero(relative & ~comparison.is_checked(addend_field))
    shifts, all_false = comparison.compute_target_shifts(addend_field[rows], word_size, 0), np.zeros(len(rows), bool)
    is_correct = comparison.claimed.is_expected_shift(addend[rows], shifts, symbol[rows] == 0)
    if len(static.field_address):
        is_correct |= np.logical_or(
            *match_symbol_shifts(comparison, symbol[rows], addend[rows], shifts, all_false, all_false)
        )
    else:
        is_correct |= comparison.claimed.is_any_unit_shift(shifts) & (shifts != 0)
    comparison.record_results("references", addend_field[rows], word_size, addend[rows], is_correct)
    # With -z mark-plt, a jump slot's addend is the address of its PLT entry.
    marked_plt_rows = np.flatnonzero((dynamic.type == _JUMP_SLOT) & (addend != 0) & (word_size == 8))
    comparison.check_pointers("dynamic relocations", addend_field[marked_plt_rows], word_size, addend[marked_plt_rows])
    _check_got(comparison, dynamic)
    _check_relr(comparison)


def _check_got(comparison: Comparison, dynamic: DynamicEntries) -> None:
    """Check the GOT slots that the linker filled. In a PIE, a slot without a relocation holds a TLS offset."""
    old = comparison.old
    slots = np.concatenate(
        [
            to_int64(),
            *(np.arange(s.address, s.end, old.word_size) for s in old.memory_sections if s.name.startswith(GOT_NAMES)),
        ]
    )
    slots = slots[~comparison.is_checked(slots)]
    content = old.read_words(slots)
    comparison.findings.register_table_entries(slots, slots + old.word_size, content, "GOT slot")
    is_relocated = is_in_sorted(slots, sort_unique(np.append(dynamic.field_address, _decode_relr(old))))
    rows = (content != 0) & (
        comparison.claimed.contains(content) & (old.has_fixed_address | is_relocated)
        | (comparison.compute_value_deltas(slots, old.word_size) != 0)
    )
    shifts = comparison.compute_target_shifts(slots[rows], old.word_size, 0)
    comparison.record_results(
        "GOT slots",
        slots[rows],
        old.word_size,
        content[rows],
        comparison.claimed.is_expected_shift(content[rows], shifts, True),
    )


def _decode_relr(image: Image) -> Int64Array:
    """Return the sorted addresses of the fields that the SHT_RELR sections of `image` relocate."""
    field_addresses, cursor = [], 0
    for table in image.get_sections_by_type(RELR):
        for entry in image.read_table(table, np.dtype(f"<u{image.word_size}")).tolist():
            if entry & 1:
                field_addresses += [
                    cursor + bit * image.word_size for bit in range(8 * image.word_size - 1) if entry >> bit + 1 & 1
                ]
                cursor += (8 * image.word_size - 1) * image.word_size
            else:
                field_addresses.append(entry % (1 << 62))
                cursor = field_addresses[-1] + image.word_size
    return np.sort(to_int64(field_addresses))


def _check_relr(comparison: Comparison) -> None:
    old, new = _decode_relr(comparison.old), _decode_relr(comparison.new)
    moved = comparison.claimed.translate(old)
    is_missing = ~is_in_sorted(moved, new)
    comparison.findings.checked["dynamic relocations"] += len(old)
    comparison.findings.add_differences(old[is_missing], moved[is_missing], "RELR no longer relocates it")
    if len(new) != len(old) and not is_missing.any():
        comparison.findings.add_difference(0, 0, f"it relocates {len(new)} fields, not {len(old)}", ".relr.dyn")
