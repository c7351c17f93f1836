"""Adjacency constraints for tables whose entries have their own symbols, such as CFI jump tables."""

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, join_constraints, link_within_region
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.tables import ResolvedReferences
from aslp_rewrite.elf.producers import is_gcc_the_only_compiler
from aslp_rewrite.model.rewrite_map import ConstraintReason
from aslp_rewrite.util.arrays import Int64Array, expand_ranges, mark_run_starts, to_int64
from aslp_rewrite.x86.instruction_info import InstructionKind

_INT3 = 0xCC
_CFI_ENTRY_SIZES = (8, 16)
_MAX_HEADER_LENGTH = 8


def find_implicit_table_constraints(
    program: Program, references: ResolvedReferences, symbol_targets: Int64Array
) -> AdjacencyConstraints:
    """`references` is sorted, and `symbol_targets` has the atom of each .symtab entry."""
    atoms = program.atoms
    followers = np.append(_find_computed_jump_targets(program, references), _find_cfi_entries(program))
    with_header = _find_objects_with_headers(program)
    constraints = [
        link_within_region(atoms, followers - 1, followers, ConstraintReason.OFFSET),
        link_within_region(atoms, with_header - 1, with_header, ConstraintReason.STATIC),
    ]
    if not is_gcc_the_only_compiler(program.elf):
        constraints.append(_link_vtables(program, symbol_targets))
    return join_constraints(constraints)


def _find_computed_jump_targets(program: Program, references: ResolvedReferences) -> Int64Array:
    """Return all but the first function of each run of assembly that may jump to `function + (label - function)`.

    No relocation shows such a label. Code without unwind entries is taken for assembly, unless the compiler left them
    out of most of the file.
    """
    atoms, code = program.atoms, program.code
    functions = np.flatnonzero(atoms.kind == SectionKind.CODE)
    assembly = functions[program.find_fde(atoms.start[functions]) < 0]
    if not 0 < len(assembly) <= len(functions) / 2:
        return to_int64()
    first, stop = np.searchsorted(program.indirect_jumps, [atoms.start[assembly], atoms.body_end[assembly]])
    jumping = np.flatnonzero(stop > first)
    extents = [atoms.start[assembly[jumping]], atoms.body_end[assembly[jumping]]]
    takes_address = np.zeros(len(jumping), bool)
    for address, target in (
        (references.field_address, references.target_address),
        (code.operands.field_address, code.operands.target),
    ):
        rows, function = expand_ranges(*np.searchsorted(address, extents))
        is_plain = code.get_instruction_kind(code.find_instruction_start(address[rows])) == InstructionKind.PLAIN
        takes_address[function[is_plain & (program.get_section_kind(target[rows]) == SectionKind.CODE)]] = True
    run = np.cumsum(np.diff(assembly, prepend=-2) != 1)
    return to_int64(assembly[1:][(run[1:] == run[:-1]) & np.isin(run[1:], run[jumping[takes_address]])])


def _find_objects_with_headers(program: Program) -> Int64Array:
    """Return the objects that follow nameless non-zero bytes: a header, or the start of a string that ends in them."""
    atoms, objects = program.atoms, [to_int64()]
    for section in np.flatnonzero(program.plan.kind == SectionKind.DATA).tolist():
        if program.elf.sections[section].file_size:
            rows = atoms.get_section_slice(section)
            preceding = np.arange(rows.start, rows.stop - 1)
            end = atoms.end[preceding]
            addresses, origin = expand_ranges(np.maximum(atoms.body_end[preceding], end - _MAX_HEADER_LENGTH), end)
            objects.append(preceding[origin[program.elf.read(addresses, "u1") != 0]] + 1)
    return np.concatenate(objects)


def _find_cfi_entries(program: Program) -> Int64Array:
    """Return all but the first entry of each of clang's CFI jump tables, which it indexes to check a function pointer.

    The size of an entry's symbol includes its traps.
    """
    atoms = program.atoms
    entries = np.flatnonzero((atoms.kind == SectionKind.CODE) & np.isin(atoms.body_end - atoms.start, _CFI_ENTRY_SIZES))
    entries = entries[program.elf.read(atoms.body_end[entries] - 1, "u1") == _INT3]
    return to_int64(entries[1:][np.diff(entries) == 1])


def _link_vtables(program: Program, symbol_targets: Int64Array) -> AdjacencyConstraints:
    """Clang's CFI checks a vtable by its distance from others, and its devirtualiser stores constants before one."""
    atoms, symbols = program.atoms, program.symbols
    vtables = np.sort(symbol_targets[symbols.has_prefix("_ZTV") | symbols.has_prefix("_ZTC")])
    vtables = vtables[vtables < len(atoms)]
    vtables = vtables[atoms.kind[vtables] == SectionKind.DATA]
    firsts = vtables[mark_run_starts(atoms.section[vtables])]
    pairs = np.append(vtables[:-1], firsts - 1), np.append(vtables[1:], firsts)
    return link_within_region(atoms, *pairs, ConstraintReason.OFFSET)
