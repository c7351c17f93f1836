"""Checks .symtab and .dynsym."""

from collections import defaultdict

import numpy as np

from aslp_rewrite.util.arrays import BoolArray, Int64Array, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import DYNSYM, SECTION, Image, Symbols


def _is_symbol_translated(comparison: Comparison, old: Symbols, rows: Int64Array, new_values: Int64Array) -> BoolArray:
    """Return a mask of the `new_values` that are valid new addresses for the symbols `rows` of `old`."""
    shifts = new_values - old.value[rows]
    is_translated = comparison.claimed.is_expected_shift(old.value[rows], shifts, old.size[rows] == 0)
    # mold writes values far outside the file for some local symbols.
    is_translated |= (shifts == 0) & (
        (old.value[rows] < comparison.old.loads[0].address) | (old.value[rows] > comparison.old.loads[-1].end)
    )
    # gold's boundary symbols may be SHN_ABS and move. Its TLS base symbol is SHN_ABS and does not.
    return np.where(old.has_address[rows], is_translated, (shifts == 0) | is_translated & (old.size[rows] == 0))


def check_dynamic_symbols(comparison: Comparison) -> None:
    old, new = comparison.old.dynsym, comparison.new.dynsym
    if len(old.rows) != len(new.rows):
        return
    for table in comparison.new.get_sections_by_type(DYNSYM):
        entries = table.address + old.rows.itemsize * np.arange(len(old.rows))
        for field, (field_type, offset, *_) in (old.rows.dtype.fields or {}).items():
            if field in ("value", "section"):
                comparison.mark_checked(entries + offset, field_type.itemsize)
    for table in comparison.old.get_sections_by_type(DYNSYM):
        entries = table.address + old.rows.itemsize * np.arange(len(old.rows))
        comparison.findings.register_table_entries(entries, entries + old.rows.itemsize, old.names, "dynamic symbol")
    rows = np.arange(len(old.rows))
    is_correct = (
        _is_symbol_translated(comparison, old, rows, new.value)
        & (old.has_address == new.has_address)
        & _matches_section_index(comparison.new, new)
    )
    _report_symbols(comparison, old, rows[~is_correct], new.value[~is_correct])
    comparison.findings.checked["symbols"] += len(rows)


def _matches_section_index(image: Image, symbols: Symbols) -> BoolArray:
    """Return a mask of the `symbols` that lie in the section st_shndx, which a later link relies on."""
    section_index = to_int64(symbols.rows["section"])
    is_checkable = symbols.has_address & (section_index > 0) & (section_index < 0xFF00) & (symbols.size > 0)
    start, end = (
        to_int64([getattr(section, bound) for section in image.sections]).take(section_index, mode="clip")
        for bound in ("address", "end")
    )
    return ~is_checkable | (symbols.value >= start) & (symbols.value < end)


def _report_symbols(comparison: Comparison, old: Symbols, rows: Int64Array, values: Int64Array) -> None:
    for row, value in zip(rows.tolist(), values.tolist(), strict=True):
        comparison.findings.add_difference(
            int(old.value[row]), value, "its st_value is not its new address", old.names[row]
        )


def check_symbol_table(comparison: Comparison) -> None:
    """Check that each new symbol matches some old one of its name and size. strip may have removed symbols."""
    old, new = comparison.old.symtab, comparison.new.symtab
    if not len(old.rows) or not len(new.rows):
        comparison.findings.unchecked.append("the symbol table, which one of the files lacks")
        return
    rows_by_name_and_size = defaultdict(list)
    for row in np.flatnonzero(old.type != SECTION)[::-1].tolist():
        rows_by_name_and_size[old.names[row], old.size[row]].append(row)
    new_rows = np.flatnonzero(new.has_address & (new.type != SECTION)).tolist()
    expected = comparison.claimed.translate(old.value).tolist()
    expected_symbols = {(old.names[row], expected[row]) for row in range(len(expected))}
    for row in (row for row in new_rows if (new.names[row], new.value[row]) not in expected_symbols):
        rows = to_int64(rows_by_name_and_size[new.names[row], new.size[row]])
        if not _is_symbol_translated(comparison, old, rows, new.value[[row] * len(rows)]).any():
            comparison.findings.add_difference(
                int(old.value[rows[0]]) if len(rows) else 0,
                int(new.value[row]),
                "its st_value is not its new address",
                new.names[row],
            )
    comparison.findings.checked["symbols"] += len(new_rows)
