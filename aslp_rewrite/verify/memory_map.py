"""Checks that every unit is mapped exactly once, with the same protection."""

import numpy as np

from aslp_rewrite.util.arrays import Int64Array, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import NOBITS, RELR, RELRO, Image

_PAGE_SIZE, INT3 = 4096, 0xCC


def get_load_field(image: Image, addresses: Int64Array, field: str) -> Int64Array:
    """Return the `field` of the PT_LOAD that contains each of `addresses`."""
    return to_int64([getattr(load, field) for load in image.loads])[image.find_load_indices(addresses)]


def _is_relro_protected(image: Image, addresses: Int64Array) -> Int64Array:
    """Return 1 for each of `addresses` in a page that PT_GNU_RELRO makes read-only, and otherwise 0."""
    relro = image.get_segment(RELRO)
    start, end = (relro.address, relro.address + relro.memsz) if relro else (0, 0)
    return to_int64((addresses >= start // _PAGE_SIZE * _PAGE_SIZE) & (addresses < end // _PAGE_SIZE * _PAGE_SIZE))


def check_memory_map(comparison: Comparison) -> None:
    old, new, claimed, findings = comparison.old, comparison.new, comparison.claimed, comparison.findings
    start, last = claimed.start, claimed.end - 1
    moved, moved_last = start + claimed.shift, last + claimed.shift
    order = np.argsort(moved)
    overlaps = np.zeros(len(start), bool)
    overlaps[order[1:]] = moved[order[1:]] <= moved_last[order[:-1]]
    base = get_load_field(new, moved, "address")
    last_protected = (
        np.minimum(last, (relro.address + relro.memsz) // _PAGE_SIZE * _PAGE_SIZE - 1)
        if (relro := old.get_segment(RELRO))
        else last
    )
    problems = {
        "it overlaps the preceding unit": overlaps,
        "it extends outside its PT_LOAD": (moved < base) | (moved_last >= base + get_load_field(new, moved, "memsz")),
        "its segment's permissions have changed": get_load_field(old, start, "flags")
        != get_load_field(new, moved, "flags"),
        "RELRO no longer protects it": _is_relro_protected(old, start)
        > _is_relro_protected(new, moved) * _is_relro_protected(new, last_protected + claimed.shift),
        "RELRO now covers it": _is_relro_protected(new, moved_last)
        > _is_relro_protected(old, last) + (last < (relro.address + relro.memsz if relro else 0)),
    }
    for problem, has_problem in problems.items():
        findings.add_differences(start[has_problem], moved[has_problem], problem)
    findings.checked["units"] = len(start)
    _check_unit_coverage(comparison)


def _check_unit_coverage(comparison: Comparison) -> None:
    """Check that no sized symbol, and no data other than padding, is outside every unit."""
    claimed = comparison.claimed
    gap_start, gap_end = np.append(0, claimed.end), np.append(claimed.start, 1 << 62)
    gap_start, gap_end = gap_start[gap_end > gap_start], gap_end[gap_end > gap_start]
    symbols = comparison.old.symtab
    uncovered = symbols.value[
        symbols.has_address
        & (symbols.size > 0)
        & ~claimed.contains(symbols.value)
        & comparison.old.is_in_sections(symbols.value)
    ]
    comparison.findings.add_differences(uncovered, uncovered * 0, "it is in no unit")
    for section in comparison.old.memory_sections:
        if section.type not in (RELR, NOBITS):
            gap_rows = slice(
                np.searchsorted(gap_end, section.address, side="right"), np.searchsorted(gap_start, section.end)
            )
            for start, end in zip(gap_start[gap_rows].tolist(), gap_end[gap_rows].tolist(), strict=True):
                first = max(start, section.address) - section.address
                gap = comparison.old.get_contents(section)[first : end - section.address]
                if not np.isin(gap, (0, INT3)).all() and not section.is_code:
                    comparison.findings.add_difference(section.address + first, 0, "it is in no unit")
