"""Constraints for code that may contain data. Its bytes are read at every offset, as every kind of reference."""

from collections.abc import Iterator

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, join_constraints, link_atoms
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.references.resolved_branches import ResolvedBranches
from aslp_rewrite.analysis.references.source_files import SourceFileIndex
from aslp_rewrite.analysis.references.static_relocations import StaticRelocations
from aslp_rewrite.analysis.references.tables import wrap_addresses
from aslp_rewrite.model.rewrite_map import ConstraintReason
from aslp_rewrite.util.arrays import (
    BoolArray,
    Int64Array,
    expand_ranges,
    find_floor_index,
    is_in_sorted,
    sort_unique,
    to_int64,
)
from aslp_rewrite.x86.decode import find_possible_operands
from aslp_rewrite.x86.instruction_info import InstructionKind

_MAX_SHORT_DISPLACEMENT = 128
_BYTES_PER_BATCH = 1 << 20

# The addresses of possible fields, and their targets.
_Readings = tuple[Int64Array, Int64Array]


def find_opaque_code_constraints(
    program: Program, static: StaticRelocations, branches: ResolvedBranches, source_files: SourceFileIndex
) -> AdjacencyConstraints:
    """Link each atom that may contain data to all that its unrelocated bytes may reach in its own input section."""
    atoms, opaque = program.atoms, np.flatnonzero(branches.may_contain_data)
    sizes = np.cumsum(atoms.end[opaque] - atoms.start[opaque])
    bases, claimed_end = _find_table_bases(program, static), np.append(static.claimed + 4, 0)
    constraints = []
    for batch in np.split(
        opaque, np.searchsorted(sizes, np.arange(_BYTES_PER_BATCH, sizes[-1:].sum(), _BYTES_PER_BATCH))
    ):
        addresses, _ = expand_ranges(atoms.start[batch], atoms.end[batch])
        addresses = addresses[addresses >= claimed_end[find_floor_index(static.claimed, addresses)]]
        sites = branches.unexplained_sites[is_in_sorted(atoms.find(branches.unexplained_sites - 1), batch)]
        for address, target in [
            _read_as_operands(program, addresses, branches.may_contain_data),
            *_read_as_table_entries(program, addresses, bases),
            *_read_as_site_offsets(program, addresses, sites),
        ]:
            is_possible = program.plan.find_section(target) == atoms.section[atoms.find(address)]
            is_possible &= source_files.may_share_input_section(address, target)
            ends = atoms.find(address[is_possible]), atoms.find(target[is_possible])
            constraints.append(link_atoms(*ends, ConstraintReason.OPAQUE_CODE))
    return join_constraints(constraints)


def _find_table_bases(program: Program, static: StaticRelocations) -> Int64Array:
    """Return the sorted addresses in code at which a table can start."""
    operands, fields = program.code.operands, static.fields
    taken = np.append(
        operands.target[~operands.is_branch], fields.target_address[~fields.is_branch & ~fields.has_unknown_base]
    )
    return sort_unique(np.append(taken[program.code.contains(taken)], program.atoms.start))


def _read_as_operands(program: Program, addresses: Int64Array, may_contain_data: BoolArray) -> _Readings:
    elf, atoms = program.elf, program.atoms
    offsets = elf.to_file_offsets(addresses)
    field_offsets, targets = find_possible_operands(elf.data, offsets, elf.word_size)
    field_addresses = addresses[np.searchsorted(offsets, field_offsets)]
    targets += field_addresses - field_offsets
    atom = atoms.find(targets)
    # Nothing points into the middle of an instruction of a function that is known to be all code.
    is_possible = program.code.get_instruction_kind(targets) != InstructionKind.INSIDE
    is_possible |= may_contain_data[atom] | (targets >= atoms.body_end[atom])
    return field_addresses[is_possible], targets[is_possible]


def _read_as_table_entries(program: Program, addresses: Int64Array, bases: Int64Array) -> Iterator[_Readings]:
    """Yield the words that point to an instruction if they are relative to their table, or to themselves."""
    atoms = program.atoms
    base, atom = bases[find_floor_index(bases, addresses)], atoms.find(addresses)
    is_in_table = (base != atoms.start[atom]) | ~atoms.has_body[atom]
    is_entry = is_in_table & (((addresses - base) % 4 == 0) | (addresses % 4 == 0)) & (addresses + 4 <= atoms.end[atom])
    entries = addresses[is_entry]
    values = program.elf.read(entries, "<i4")
    for targets in (base[is_entry] + values, entries + values):
        is_instruction = program.code.get_instruction_kind(targets) != InstructionKind.INSIDE
        yield entries[is_instruction], targets[is_instruction]


def _read_as_site_offsets(program: Program, addresses: Int64Array, sites: Int64Array) -> Iterator[_Readings]:
    """Yield, for each of the get-PC `sites`, what a short displacement or any word of its function reaches from it."""
    elf, atoms = program.elf, program.atoms
    for site in sites.tolist():
        atom = atoms.find(to_int64([site - 1]))[0]
        words = addresses[slice(*np.searchsorted(addresses, [atoms.start[atom], atoms.body_end[atom] - 3]))]
        nearby = [site - _MAX_SHORT_DISPLACEMENT, site + _MAX_SHORT_DISPLACEMENT]
        targets = np.append(wrap_addresses(site + elf.read(words, "<i4"), elf.word_size), nearby)
        yield np.full(len(targets), site - 1), targets
