"""Constraints for fields and tables that no rewrite can split: they describe several atoms by one start and offsets."""

import contextlib

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import (
    AdjacencyConstraints,
    join_constraints,
    link_atoms,
    link_within_region,
)
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.tables import ResolvedReferences, get_field_sizes
from aslp_rewrite.elf.sframe import read_function_indices
from aslp_rewrite.errors import AslpError
from aslp_rewrite.model.rewrite_map import ConstraintReason


def find_split_dwarf_constraints(program: Program) -> AdjacencyConstraints:
    """A DWARF 5 .dwo file has ranges relative to the start of a section, and no rewrite of the program edits it."""
    elf, atoms, constraints = program.elf, program.atoms, []
    if elf.get_section_by_name(".debug_addr") or elf.get_section_by_name(".zdebug_addr"):
        from aslp_rewrite.dwarf.lists import read_code_ranges
        from aslp_rewrite.dwarf.sections import DebugSections
        from aslp_rewrite.dwarf.units import read_units

        # Debug info that cannot be read here cannot be rewritten either, and is left out of every output.
        with contextlib.suppress(AslpError):
            sections = DebugSections(elf)
            for unit in read_units(sections):
                if unit.is_skeleton and unit.encoding.version == 5:
                    start, end = read_code_ranges(sections, unit, from_base=True)
                    is_live = (program.get_section_kind(start) == SectionKind.CODE) & (end > start)
                    first, last = atoms.find(start[is_live]), atoms.find(end[is_live] - 1)
                    constraints.append(link_within_region(atoms, first, last, ConstraintReason.SPLIT_DWARF))
    return join_constraints(constraints)


def find_sframe_constraints(program: Program) -> AdjacencyConstraints:
    """An .sframe entry describes its function by offsets, so the function moves whole."""
    constraints = []
    for index in read_function_indices(program.elf):
        start, size = index.function_starts, index.entries["size"]
        rows = np.flatnonzero((program.get_section_kind(start) == SectionKind.CODE) & (size > 0))
        first, last = program.atoms.find(start[rows]), program.atoms.find(start[rows] + size[rows] - 1)
        constraints.append(link_atoms(first, last, ConstraintReason.OFFSET))
    return join_constraints(constraints)


def find_straddling_field_constraints(program: Program, references: ResolvedReferences) -> AdjacencyConstraints:
    """Link each atom that starts inside one of the sorted `references` to the preceding atom."""
    starts = program.atoms.start
    row = np.searchsorted(references.field_address, starts) - 1
    atom = np.flatnonzero(row >= 0)
    atom = atom[references.field_address[row[atom]] + get_field_sizes(references.kind[row[atom]]) > starts[atom]]
    return link_atoms(atom - 1, atom, ConstraintReason.OFFSET)
