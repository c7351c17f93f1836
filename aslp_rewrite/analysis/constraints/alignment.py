"""The alignment that each atom must keep.

Symbols state no alignment, and sh_addralign is only a lower bound: GNU ld lowers it to fit an address that a linker
script forces, as its default script does for .ldata and .lrodata, and a script's ALIGN never reaches it.
"""

import re

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind, is_standard_section
from aslp_rewrite.analysis.references.dynamic_relocations import read_relr_addresses
from aslp_rewrite.analysis.references.symbol_targets import SymbolTargets
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.producers import is_linked_by_lld_or_mold
from aslp_rewrite.util.arrays import BoolArray, Int64Array, expand_ranges, is_in_sorted, sort_unique, to_int64

# A fixed-address program gets any alignment that it is linked for, whatever p_align says.
_MAX_FIXED_ALIGNMENT = 2 << 20
_MAX_FILL_LENGTH = 64
# The startup files put these first in their sections.
_STARTUP_SYMBOLS = ("_IO_stdin_used", "_fp_hw", "data_start", "__data_start", "__dso_handle", "completed.0")
_PER_SYMBOL_SECTION = re.compile(r"\.(text|data|bss|rodata)\.(?!rel\.ro$)")


def compute_alignments(program: Program, may_contain_data: BoolArray, symbol_tables: list[SymbolTargets]) -> Int64Array:
    """Return, for each atom, the largest alignment that its contents can need.

    `may_contain_data` masks the code atoms that are not plain functions. `symbol_tables` name the labels
    that a linker script may have aligned.
    """
    elf, atoms = program.elf, program.atoms
    section_alignments = np.maximum(to_int64([section.align for section in elf.sections]), 1)
    stated = section_alignments[atoms.section]
    page_size = max(c.PAGE, *(load.align for load in elf.loads))
    padded_atoms, padded_sections = _find_padded_atoms(program, stated), _find_padded_sections(program)
    is_custom = _find_custom_sections(program)
    is_unstated = is_custom | _find_lowered_sections(program, section_alignments, padded_atoms, padded_sections)
    limit = np.where(is_unstated[atoms.section], np.maximum(stated, page_size), stated)

    # The highest bit that changes within an atom is that of the best-aligned address in it.
    last = atoms.end - (atoms.kind != SectionKind.WHOLE)
    best_inside = 1 << np.frexp((atoms.start - 1 ^ last).clip(1))[1].astype(np.int64) - 1
    # Inside a plain function, alignment only affects speed.
    is_plain_function = (atoms.kind == SectionKind.CODE) & ~may_contain_data
    alignments = np.where(is_plain_function, atoms.start & -atoms.start, best_inside).clip(1, limit)
    alignments = np.where(atoms.kind == SectionKind.WHOLE, np.maximum(alignments, stated), alignments)
    alignments[atoms.kind >= SectionKind.PLT] = 1

    # The sections of a region that is not split share one atom, so each contributes through its addresses.
    custom = np.flatnonzero(is_custom)
    start, end = program.plan.start[custom], program.plan.end[custom]
    best_addresses = end & -(1 << np.frexp(start - 1 ^ end)[1].astype(np.int64) - 1)
    np.maximum.at(alignments, atoms.find(start), (best_addresses & -best_addresses).clip(1, page_size))
    labels = [table.symbols.value[table.script_labels] for table in symbol_tables]
    aligned = [start, atoms.start[padded_atoms], program.plan.start[padded_sections], *labels]
    addresses = np.concatenate([*aligned, _find_page_aligned_objects(program)])
    max_alignment = max(page_size, _MAX_FIXED_ALIGNMENT) if elf.type == c.ET_EXEC else page_size
    np.maximum.at(alignments, atoms.find(addresses), (addresses & -addresses).clip(1, max_alignment))
    # RELR can describe only aligned words.
    np.maximum.at(alignments, atoms.find(read_relr_addresses(elf)), elf.word_size)
    return to_int64(alignments)


def _find_custom_sections(program: Program) -> BoolArray:
    """Return a mask of the sections that neither a default linker script nor -fdata-sections explains."""
    sections, symbols = program.elf.sections, program.symbols
    is_custom = (program.plan.end > program.plan.start) & np.array([not is_standard_section(s) for s in sections])
    is_per_symbol = is_custom & np.array([bool(_PER_SYMBOL_SECTION.match(section.name)) for section in sections])
    rows = np.flatnonzero(is_per_symbol[symbols.section.clip(0)] & (symbols.size > 0))
    # A section without symbols holds strings, constants or jump tables, whose alignment the compiler states.
    is_custom[is_per_symbol] = False
    is_custom[symbols.section[rows]] = True
    for row, index in zip(rows.tolist(), symbols.section[rows].tolist(), strict=True):
        if sections[index].name.endswith("." + symbols.get_name(row)):
            is_custom[index] = False
    mask: BoolArray = is_custom
    return mask


def _find_padded_sections(program: Program) -> Int64Array:
    """Return the indices of the sections that follow a gap which their sh_addralign does not explain."""
    elf, plan = program.elf, program.plan
    indices = np.flatnonzero(plan.end > plan.start)
    indices = indices[np.argsort(plan.start[indices])]
    start, previous_end = plan.start[indices[1:]], plan.end[indices[:-1]]
    is_padded = start - previous_end >= to_int64([max(elf.sections[index].align, 1) for index in indices[1:].tolist()])
    is_padded &= ~is_in_sorted(start, to_int64([load.address for load in elf.loads]))
    if relro := elf.get_segment(c.PT_GNU_RELRO):
        # Linkers pad at either edge of RELRO, and before its last section so that it ends on a page boundary.
        is_padded &= (start < relro.address) | (previous_end > relro.end) | (plan.kind[indices[1:]] == SectionKind.DATA)
        is_padded &= (start < relro.end) | (previous_end > relro.end)
    return to_int64(indices[1:][is_padded])


def _find_padded_atoms(program: Program, stated: Int64Array) -> Int64Array:
    """Return the atoms that follow more fill bytes than their section's alignment, `stated`, explains."""
    elf, atoms = program.elf, program.atoms
    follows_gap = (atoms.end - atoms.body_end >= stated)[:-1] & (atoms.section[:-1] == atoms.section[1:])
    candidates = 1 + np.flatnonzero(follows_gap)
    is_stored = np.array([bool(section.file_size) for section in elf.sections])[atoms.section[candidates]]
    rows = np.flatnonzero(is_stored & (atoms.kind[candidates] == SectionKind.DATA))
    start = atoms.start[candidates[rows]]
    addresses, origin = expand_ranges(start - stated[candidates[rows]].clip(max=_MAX_FILL_LENGTH), start)
    is_fill = np.ones(len(candidates), bool)
    is_fill[rows[origin[elf.read(addresses, "u1") != elf.read(start - 1, "u1")[origin]]]] = False
    return to_int64(candidates[is_fill])


def _find_lowered_sections(
    program: Program, alignments: Int64Array, padded_atoms: Int64Array, padded_sections: Int64Array
) -> BoolArray:
    """Return a mask of the sections whose address was forced, so that GNU ld may have lowered sh_addralign to fit."""
    elf, start = program.elf, program.plan.start
    is_forced = is_in_sorted(start, to_int64([load.address for load in elf.loads])) & (
        program.plan.kind == SectionKind.DATA
    )
    is_forced[padded_sections] = is_forced[program.atoms.section[padded_atoms]] = True
    mask: BoolArray = is_forced & (alignments == start & -start) & (not is_linked_by_lld_or_mold(elf))
    return mask


def _find_page_aligned_objects(program: Program) -> Int64Array:
    """Return the addresses of the program's own objects that start both a data section and a page."""
    symbols, start = program.symbols, program.plan.start
    start = sort_unique(start[(program.plan.kind == SectionKind.DATA) & (start % c.PAGE == 0)])
    rows = np.flatnonzero((symbols.size > 0) & (symbols.type == c.STT_OBJECT) & is_in_sorted(symbols.value, start))
    return to_int64([symbols.value[row] for row in rows.tolist() if symbols.get_name(row) not in _STARTUP_SYMBOLS])
