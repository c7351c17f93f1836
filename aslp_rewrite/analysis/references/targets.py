"""Finds the atom that each relocated field refers to, and links the atoms that it cannot tell apart."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import (
    AdjacencyConstraints,
    join_constraints,
    link_atoms,
    link_within_region,
)
from aslp_rewrite.analysis.constraints.biased_pointers import INSTRUCTION_LISTS, PATCHABLE_ENTRY_LIST, may_be_biased
from aslp_rewrite.analysis.constraints.statics import StaticCandidates
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.source_files import SourceFileIndex
from aslp_rewrite.analysis.references.tables import RelocatedFields, ResolvedReferences, TargetRange, get_field_sizes
from aslp_rewrite.analysis.references.unknown_bases import find_base_constraints, find_target_ranges
from aslp_rewrite.analysis.references.unnamed_pointers import resolve_unnamed_pointers
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.symbols import ABSOLUTE
from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.model.rewrite_map import ConstraintReason, FixupBase
from aslp_rewrite.util.arrays import BoolArray, Int64Array, is_in_sorted, sort_unique
from aslp_rewrite.x86.operands import count_accessed_bytes


class TargetContext(NamedTuple):
    program: Program
    source_files: SourceFileIndex
    symbol_targets: Int64Array  # the atom or anchor of each .symtab entry
    got_anchor: int
    get_pc_sites: Int64Array  # sorted addresses that code loads into a register by a call
    unnamed_pointers: Int64Array  # sorted addresses of the fields whose static relocation the linker has blanked


def resolve_targets(context: TargetContext, fields: RelocatedFields) -> tuple[ResolvedReferences, AdjacencyConstraints]:
    """Return `fields` with their target atoms, and the constraints under which those targets are right."""
    program = context.program
    symbols, atoms, addresses = program.symbols, program.atoms, fields.target_address
    target_atom = context.symbol_targets[fields.symbol]
    target_atom[fields.symbol < 0] = context.got_anchor
    indirect = np.flatnonzero((fields.indirect_address >= 0) & (fields.symbol >= 0))
    indirect_kind = program.get_section_kind(fields.indirect_address[indirect])
    in_file = indirect[indirect_kind != SectionKind.NON_ALLOC]
    target_atom[in_file] = atoms.find(fields.indirect_address[in_file])
    # lld and mold emit no symbol for a reference to .eh_frame, which they rebuild.
    unnamed = np.flatnonzero((fields.symbol == 0) & ((fields.base != FixupBase.NONE) | (program.elf.type == c.ET_EXEC)))
    unnamed = unnamed[program.plan.find_section(addresses[unnamed]) != 0]
    target_atom[unnamed] = atoms.find(addresses[unnamed])
    pointers = np.flatnonzero(is_in_sorted(fields.field_address, context.unnamed_pointers))
    nearest, pointer_constraints = resolve_unnamed_pointers(program, fields[pointers])
    target_atom[pointers] = np.where(fields.symbol[pointers] == 0, nearest, target_atom[pointers])
    _refuse_unexplained_fields(program, fields, target_atom, indirect[indirect_kind == SectionKind.NON_ALLOC])
    branches = np.flatnonzero(fields.is_branch & (target_atom < len(atoms)))
    branches = branches[program.code.may_start_instruction(addresses[branches])]
    branches = branches[addresses[branches] < atoms.end[atoms.find(addresses[branches])]]
    target_atom[branches] = atoms.find(addresses[branches])

    is_undecided = (fields.symbol >= 0) & (target_atom < len(atoms))
    is_undecided[branches] = is_undecided[indirect[indirect_kind >= SectionKind.PLT]] = False
    is_undecided[pointers[atoms.kind[nearest] != SectionKind.CODE]] = False
    is_by_section = (symbols.type == c.STT_SECTION)[fields.symbol] | (fields.symbol == 0)
    rows = np.flatnonzero(is_undecided & is_by_section)
    target_atom[rows], section_constraints = _resolve_by_section(
        context, fields, rows, atoms.section[target_atom[rows]]
    )
    named = np.flatnonzero(is_undecided & ~is_by_section)
    with_base = named[~fields.has_unknown_base[named]]
    constraints = [
        pointer_constraints,
        section_constraints,
        _find_code_offset_constraints(program, target_atom[with_base], addresses[with_base]),
        find_base_constraints(program, fields[named[fields.has_unknown_base[named]]]),
    ]
    references = ResolvedReferences(fields.field_address, fields.kind, fields.base, target_atom, addresses)
    return references, join_constraints(constraints)


def _refuse_unexplained_fields(
    program: Program, fields: RelocatedFields, target_atom: Int64Array, outside_rows: Int64Array
) -> None:
    """Refuse a field that points into the file through an absolute symbol, or that misses its symbol.

    `outside_rows` are the fields that reach neither their symbol nor anything else in the file.
    """
    symbols, absolute = program.symbols, program.atoms.anchors.absolute
    # A missing weak function is called at address 0, or at the next instruction.
    is_named = symbols.type[fields.symbol[outside_rows]] != c.STT_SECTION
    outside_rows = outside_rows[(target_atom[outside_rows] != absolute) & is_named]
    rows = np.flatnonzero(target_atom == absolute)
    rows = rows[program.get_section_kind(fields.target_address[rows]) != SectionKind.NON_ALLOC]
    if program.elf.type == c.ET_DYN:
        # Only the loader can make an absolute field point into such a file, whose first region stays at 0.
        rows = rows[(fields.base[rows] != FixupBase.NONE) & (program.atoms.find(fields.target_address[rows]) > 0)]
    for row in np.append(outside_rows, rows).tolist():
        symbol = int(fields.symbol[row])
        name = symbols.get_name(symbol)
        if not (symbols.section[symbol] == ABSOLUTE and name.endswith("_size")):
            cause = f"the field at {fields.field_address[row]:#x} does not reach its symbol '{name}' in a known way"
            raise UnsupportedError(cause, "define the symbol inside a section, or leave this file unpermuted")


def _resolve_by_section(
    context: TargetContext, all_fields: RelocatedFields, rows: Int64Array, section: Int64Array
) -> tuple[Int64Array, AdjacencyConstraints]:
    """Return the target atoms of the `rows` of `all_fields`, whose relocations name only the paired `section`."""
    program, fields = context.program, all_fields[rows]
    atoms, kind = program.atoms, program.plan.kind[section]
    ranges = find_target_ranges(program, all_fields, fields, section, context.get_pc_sites)
    target_atom = atoms.find_nearest_in_section(section, ranges.lowest)
    into_code = np.flatnonzero(kind == SectionKind.CODE)
    into_data = np.flatnonzero((kind == SectionKind.DATA) & ~fields.has_unknown_base)
    is_exact = (kind != SectionKind.CODE) & (kind != SectionKind.DATA)
    is_exact[into_code], label_constraints = _resolve_labels(
        program, fields[into_code], ranges[into_code], section[into_code]
    )
    is_exact[into_data] = _is_exact_access(program, fields[into_data], target_atom[into_data])
    labels = into_code[is_exact[into_code] & ~fields.is_branch[into_code] & ~ranges.is_jump_table_entry[into_code]]
    labels = labels[ranges.lowest[labels] == ranges.highest[labels]]
    is_biased = np.zeros(len(fields), bool)
    is_biased[labels] = may_be_biased(program, fields.field_address[labels], ranges.lowest[labels])

    constraints, order = [label_constraints], np.argsort(section, kind="stable")
    for index in sort_unique(section[(~is_exact | is_biased) & atoms.has_several_atoms(section)]).tolist():
        section_rows = order[slice(*np.searchsorted(section, [index, index + 1], sorter=order))]
        candidates = StaticCandidates(program, context.source_files, index, ranges.lowest[section_rows])
        inexact, biased = section_rows[~is_exact[section_rows]], section_rows[is_biased[section_rows]]
        target_atom[inexact], last = candidates.find_spans(fields.field_address[inexact], ranges[inexact])
        constraints.append(link_atoms(target_atom[inexact], last, ConstraintReason.STATIC))
        if len(biased):
            spans = candidates.find_static_function_spans(fields.field_address[biased], target_atom[biased])
            constraints.append(link_atoms(*spans, ConstraintReason.STATIC))
    return target_atom, join_constraints(constraints)


def _is_exact_access(program: Program, fields: RelocatedFields, atom: Int64Array) -> BoolArray:
    """Return a mask of the `fields` whose instruction accesses a fixed address wholly inside the paired `atom`."""
    elf, code, atoms = program.elf, program.code, program.atoms
    is_exact = np.zeros(len(fields), bool)
    rows = np.flatnonzero((fields.base != FixupBase.GOT) & code.contains(fields.field_address))
    address, target = fields.field_address[rows], fields.target_address[rows]
    start, end = code.find_instruction_start(address), code.find_next_instruction(address)
    offset = elf.to_file_offsets(start)
    size = count_accessed_bytes(elf.data, offset, offset + address - start, offset + end - start, elf.word_size)
    size[(address + get_field_sizes(fields.kind[rows]) > end) | code.is_unreliable(address)] = 0
    is_exact[rows] = (size > 0) & (target >= atoms.start[atom[rows]]) & (target + size <= atoms.body_end[atom[rows]])
    return is_exact


def _resolve_labels(
    program: Program, fields: RelocatedFields, ranges: TargetRange, section: Int64Array
) -> tuple[BoolArray, AdjacencyConstraints]:
    """Return a mask of the `fields` whose target in the code `section` can be a label, and the labels' constraints.

    A label is at an instruction, or among bytes that belong to no function. Any other address is biased.
    """
    atoms, target = program.atoms, ranges.lowest
    atom, containing_atom = atoms.find_nearest_in_section(section, target), atoms.find(fields.field_address)
    is_inside = (target >= atoms.start[atom]) & (target <= atoms.end[atom])
    is_label = program.code.may_start_instruction(target) | (target >= atoms.body_end[atom]) | (containing_atom == atom)
    is_label |= program.is_in_sections(fields.field_address, INSTRUCTION_LISTS)
    # Assembly without unwind entries may mark the end of one function where the next starts.
    ends = np.flatnonzero((target == atoms.start[atom]) & (atoms.body_end[atom - 1] == target) & ~fields.is_branch)
    ends = ends[(program.find_fde(target[ends] - 1) < 0) | (containing_atom[ends] == atom[ends] - 1)]
    # Execution from a label in padding continues into the next function, as from a patchable entry.
    is_entered = fields.is_branch | program.is_in_sections(fields.field_address, PATCHABLE_ENTRY_LIST)
    is_in_padding = (target > atoms.body_end[atom]) & (target < atoms.end[atom]) & is_inside
    padded = atom[is_in_padding | (target == atoms.body_end[atom]) & is_entered]
    constraints = [
        link_atoms(atom, atoms.find_nearest_in_section(section, ranges.highest), ConstraintReason.OFFSET),
        link_within_region(atoms, atom[ends] - 1, atom[ends], ConstraintReason.LABEL),
        link_within_region(atoms, padded, padded + 1, ConstraintReason.FALL_THROUGH),
    ]
    return is_inside & is_label | (target != ranges.highest), join_constraints(constraints)


def _find_code_offset_constraints(
    program: Program, symbol_atom: Int64Array, targets: Int64Array
) -> AdjacencyConstraints:
    """`function + n` may reach a prefix or a table outside `symbol_atom`, the function's own bytes."""
    atoms = program.atoms
    rows = np.flatnonzero(atoms.kind[symbol_atom] == SectionKind.CODE)
    rows = rows[(targets[rows] < atoms.start[symbol_atom[rows]]) | (targets[rows] > atoms.end[symbol_atom[rows]])]
    rows = rows[program.plan.find_section(targets[rows]) == atoms.section[symbol_atom[rows]]]
    return link_atoms(symbol_atom[rows], atoms.find(targets[rows]), ConstraintReason.OFFSET)
