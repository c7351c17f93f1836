"""Constraints for symbols without a size, which may mark an end as well as a start, or one edge of a list."""

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import (
    AdjacencyConstraints,
    join_constraints,
    link_atoms,
    link_within_region,
    pin_atoms,
)
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.linker_symbols import INIT_AND_FINI, is_linker_defined
from aslp_rewrite.analysis.references.symbol_targets import SymbolTargets
from aslp_rewrite.elf import constants as c
from aslp_rewrite.model.rewrite_map import ConstraintReason, Pin
from aslp_rewrite.util.arrays import BoolArray, to_int64


def find_label_constraints(program: Program, tables: list[SymbolTargets]) -> AdjacencyConstraints:
    """`tables` has .symtab, followed by .dynsym."""
    constraints = [_link_local_labels(program, tables[0]), *(_link_exported_labels(program, t) for t in tables[1:])]
    for table in tables:
        constraints += [
            _link_open_lists(program, table),
            _link_script_ranges(program, table),
            _pin_init_and_fini(program, table),
        ]
    return join_constraints(constraints)


def _may_be_edge(table: SymbolTargets) -> BoolArray:
    """Return a mask of the symbols that can delimit a list. The startup files' objects without a size do not."""
    symbols = table.symbols
    is_own_object = (symbols.type == c.STT_OBJECT) & ~is_linker_defined(symbols)
    mask: BoolArray = (symbols.size == 0) & ((symbols.type == c.STT_NOTYPE) | is_own_object)
    return mask


def _link_open_lists(program: Program, table: SymbolTargets) -> AdjacencyConstraints:
    """A used label in data may start a list that ends in a terminator, anywhere up to the end of its section."""
    atoms = program.atoms
    is_start = _may_be_edge(table) & table.is_used & ~is_linker_defined(table.symbols)
    first = table.target_atom[is_start & (table.target_atom < len(atoms))]
    first = first[atoms.kind[first] == SectionKind.DATA]
    last = atoms.find_nearest_in_section(atoms.section[first], program.plan.end[atoms.section[first]])
    return link_atoms(first, last, ConstraintReason.LABEL)


def _link_local_labels(program: Program, table: SymbolTargets) -> AdjacencyConstraints:
    """Link the atoms on both sides of a label, and all atoms between two labels whose addresses are used."""
    symbols, atoms, target_atom = table.symbols, program.atoms, table.target_atom
    is_label = (symbols.size == 0) & (symbols.type <= c.STT_OBJECT) & (target_atom < len(atoms))
    is_label &= ~symbols.has_prefix(".L")
    labels = np.flatnonzero(is_label & (target_atom > 0))
    labels = labels[np.isin(atoms.kind[target_atom[labels]], (SectionKind.CODE, SectionKind.DATA))]
    atom = target_atom[labels]
    labelled = atom[(symbols.value[labels] == atoms.start[atom]) & (atoms.section[atom - 1] == atoms.section[atom])]
    edges = np.sort(target_atom[is_label & table.is_used & _may_be_edge(table)])
    edges = edges[atoms.kind[edges] < SectionKind.PLT]
    first, last = np.append(labelled - 1, edges[:-1]), np.append(labelled, edges[1:])
    return link_within_region(atoms, first, last, ConstraintReason.LABEL)


def _link_exported_labels(program: Program, table: SymbolTargets) -> AdjacencyConstraints:
    """Another file may iterate from one label in data to the next. Those in code are entry points without a type."""
    atoms, target_atom = program.atoms, table.target_atom
    edges = np.sort(target_atom[_may_be_edge(table) & (target_atom < len(atoms))])
    edges = edges[atoms.kind[edges] == SectionKind.DATA]
    return link_within_region(atoms, edges[:-1], edges[1:], ConstraintReason.LABEL)


def _link_script_ranges(program: Program, table: SymbolTargets) -> AdjacencyConstraints:
    """Two labels of a linker script may delimit a range over several sections of code, or of data, in one segment."""
    edges = np.sort(table.target_atom[table.script_labels])
    group = to_int64([2 * region.load_index + region.is_code for region in program.plan.regions])[
        program.atoms.region[edges]
    ]
    is_range = group[:-1] == group[1:]
    return link_atoms(edges[:-1][is_range], edges[1:][is_range], ConstraintReason.LABEL)


def _pin_init_and_fini(program: Program, table: SymbolTargets) -> AdjacencyConstraints:
    """Keep .init and .fini at their positions among the code sections, if the program can see `[_init, _fini)`."""
    is_visible = (table.symbols.has_name(INIT_AND_FINI) & table.is_used & (table.symbols.section > 0)).any()
    sections = [index for index, s in enumerate(program.elf.sections) if is_visible and s.name in (".init", ".fini")]
    return pin_atoms(to_int64([program.atoms.get_section_slice(index).start for index in sections]), Pin.FIRST)
