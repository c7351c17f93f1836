"""Checks that each function, object and section keeps its alignment."""

import itertools

import numpy as np

from aslp_rewrite.util.arrays import (
    Int64Array,
    expand_ranges,
    find_floor_index,
    merge_overlapping,
    sort_unique,
    to_int64,
)
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import RELRO, Image

_PAGE_SIZE = 4096
# The x86-64 psABI aligns every array of at least this size to this many bytes.
_ARRAY_ALIGNMENT = 16
# Shorter gaps come from anonymous constants and from empty sections. AddressSanitizer's red zones have any length.
_MIN_OBJECT_GAP, _MIN_SECTION_GAP = 32, 8
SLOT_SECTIONS = (".got", ".plt", ".iplt")
_DEFAULT_ALIGNED_SECTIONS = (".text", ".data", ".bss", ".rodata", ".init", ".fini", ".gcc_except_table", ".eh_frame")


def check_alignment(comparison: Comparison) -> None:
    """Check each sized symbol against its section's sh_addralign, and against the zero padding before it."""
    old, symbols = comparison.old, comparison.old.symtab if len(comparison.old.symtab.rows) else comparison.old.dynsym
    rows = np.flatnonzero(
        symbols.has_address & old.is_in_sections(symbols.value) & ~old.is_in_sections(symbols.value, SLOT_SECTIONS)
    )
    rows = rows[(symbols.size[rows] > 0) & comparison.claimed.contains(symbols.value[rows])]
    # Inside a function, a secondary entry point needs no alignment.
    start, end = merge_overlapping(symbols.value[rows], (symbols.value + symbols.size)[rows])
    section = find_floor_index(to_int64([section.address for section in old.memory_sections]), start)
    section_start, section_alignment = to_int64(
        [(section.address, max(section.align, 1)) for section in old.memory_sections]
    )[section].T
    # GNU ld lowers sh_addralign to fit an address that its script forces.
    is_lowered = (section_alignment == section_start & -section_start) & ~old.is_in_sections(
        start, _DEFAULT_ALIGNED_SECTIONS
    )
    required = np.maximum(section_alignment, _ARRAY_ALIGNMENT * (is_lowered & (end - start >= _ARRAY_ALIGNMENT)))
    gap = start - np.maximum(np.append(0, end[:-1]), section_start)
    is_padded = (
        (gap >= np.maximum(section_alignment, _MIN_OBJECT_GAP))
        & (gap < start & -start)
        & (np.append(-1, section[:-1]) == section)
    )
    is_padded &= "__asan_init" not in symbols.names
    addresses, range_index = expand_ranges((start - gap)[is_padded], start[is_padded])
    is_padded[np.flatnonzero(is_padded)[range_index[old.read_memory(addresses) != 0]]] = False
    required = np.where(is_padded, np.maximum(required, _compute_min_alignments(gap).clip(max=_PAGE_SIZE)), required)
    _report_misaligned(comparison, start, required)
    _report_misaligned(comparison, *_find_padded_sections(old))
    comparison.findings.checked["alignments"] = len(start)


def _compute_min_alignments(gaps: Int64Array) -> Int64Array:
    """Return the smallest alignment that can have caused each of the `gaps`."""
    return to_int64(1 << np.frexp(gaps)[1].astype(np.int64))


def _find_padded_sections(image: Image) -> tuple[Int64Array, Int64Array]:
    """Return the address and implied alignment of each section after a gap that only a linker script explains."""
    relro, rows = image.get_segment(RELRO), []
    for lower, upper in itertools.pairwise(image.memory_sections):
        is_in_relro = relro is not None and upper.address >= relro.address and lower.end <= relro.end
        is_same_load = len(sort_unique(image.find_load_indices(to_int64([lower.address, upper.address])))) == 1
        if upper.address - lower.end >= max(upper.align, _MIN_SECTION_GAP) and is_same_load and not is_in_relro:
            rows.append((upper.address, upper.address - lower.end))
    addresses, gaps = to_int64(rows).reshape(-1, 2).T
    return addresses, _compute_min_alignments(gaps).clip(max=_PAGE_SIZE)


def _report_misaligned(comparison: Comparison, addresses: Int64Array, alignments: Int64Array) -> None:
    moved, alignments = comparison.claimed.translate(addresses), np.minimum(alignments, addresses & -addresses).clip(1)
    is_misaligned = moved % alignments != 0
    for alignment in sort_unique(alignments[is_misaligned]).tolist():
        rows = is_misaligned & (alignments == alignment)
        comparison.findings.add_differences(
            addresses[rows], moved[rows], f"it is no longer aligned to {alignment} bytes"
        )
