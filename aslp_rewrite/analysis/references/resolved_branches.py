"""References inside one input section, which the assembler resolved and only decoding finds.

Patching one is right only if its bytes really are an instruction, while linking its two ends is always right.
So a function's operands are patched only if nothing suggests that it contains data.
"""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.static_relocations import StaticRelocations
from aslp_rewrite.analysis.references.tables import (
    ResolvedReferences,
    get_displacement_kind,
    get_field_sizes,
    make_references,
)
from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.model.rewrite_map import FixupBase
from aslp_rewrite.util.arrays import BoolArray, Int64Array, is_in_sorted, sort_unique, to_int64
from aslp_rewrite.x86.decode import Operands
from aslp_rewrite.x86.instruction_info import InstructionKind
from aslp_rewrite.x86.relaxations import is_pc_thunk

_LOCK_PREFIX = 0xF0


class ResolvedBranches(NamedTuple):
    operands: Operands  # those without a relocation that stay in their own section of code
    outside_operands: Int64Array  # the addresses of those that are no branch and point outside it
    source: Int64Array  # the atom that contains each operand
    target: Int64Array  # the atom that it points into
    is_to_entry: BoolArray  # it points to the entry of another function
    is_patchable: BoolArray  # and is certain to mean that function
    references: ResolvedReferences  # the patchable operands of four bytes
    may_contain_data: BoolArray  # by atom: it may hold data, or code that was not understood
    get_pc_sites: Int64Array  # the return addresses of calls whose only purpose is to load that address
    unexplained_sites: Int64Array  # those from which code reaches something other than the GOT or a relocated table

    @property
    def short_jumps(self) -> Operands:
        """The patchable operands of one byte. Each needs a thunk or a constraint."""
        return self.operands[self.is_patchable & self.operands.is_short]

    @property
    def linked_atoms(self) -> tuple[Int64Array, Int64Array]:
        """Pairs of functions that were assembled together, and so have one source file."""
        return self.source[self.is_patchable], self.target[self.is_patchable]


def find_resolved_branches(program: Program, static: StaticRelocations) -> ResolvedBranches:
    atoms, operands = program.atoms, program.code.operands
    operands = operands[~is_in_sorted(operands.field_address, static.claimed)]
    source = atoms.find(operands.field_address)
    is_executed = (atoms.kind[source] != SectionKind.PLT) & (operands.field_address < atoms.body_end[source])
    operands, source = operands[is_executed], source[is_executed]
    get_pc_sites = _find_get_pc_sites(program)
    unexplained_sites = _find_unexplained_sites(program, static, get_pc_sites)
    may_contain_data = _find_possible_data(program, static, operands, unexplained_sites)
    _refuse_missing_relocations(program, operands[~may_contain_data[source]])

    is_in_section = program.plan.find_section(operands.target) == atoms.section[source]
    is_code = atoms.kind[source] == SectionKind.CODE
    outside = operands.field_address[is_code & ~is_in_section & ~operands.is_branch]
    rows = np.flatnonzero(is_code & is_in_section)
    operands, source, target = operands[rows], source[rows], atoms.find(operands.target[rows])
    is_to_entry = (source != target) & (operands.target == atoms.start[target]) & atoms.has_body[target]
    # An address that is the end of this function as well as the start of the next could mean either.
    is_patchable = (
        is_to_entry & ~may_contain_data[source] & (operands.is_branch | (operands.target != atoms.body_end[source]))
    )
    near = np.flatnonzero(is_patchable & ~operands.is_short)
    kind = get_displacement_kind(program.elf.word_size)
    references = make_references(operands.field_address[near], kind, FixupBase.PC, target[near], operands.target[near])
    return ResolvedBranches(
        operands,
        outside,
        source,
        target,
        is_to_entry,
        is_patchable,
        references,
        may_contain_data,
        get_pc_sites,
        unexplained_sites,
    )


def _find_get_pc_sites(program: Program) -> Int64Array:
    code = program.code
    calls = np.flatnonzero(code.operands.is_branch & ~code.operands.is_short)
    return_address, target = code.operands.field_address[calls] + 4, code.operands.target[calls]
    is_site = target == return_address
    if program.elf.word_size == 4:
        rows = np.flatnonzero(code.get_instruction_kind(target) == InstructionKind.PLAIN)
        is_site[rows] |= is_pc_thunk(program.elf.read(target[rows], "<u4"))
    is_site &= code.get_instruction_kind(code.operands.instruction_address[calls]) == InstructionKind.CALL
    return to_int64(return_address[is_site])


def _find_unexplained_sites(program: Program, static: StaticRelocations, sites: Int64Array) -> Int64Array:
    addends = static.fields.field_address[static.fields.has_unknown_base]
    is_explained = is_in_sorted(sites, sort_unique(static.got_sites))
    is_explained |= is_in_sorted(sites + 2, addends) | is_in_sorted(sites + 1, addends)
    # A relocated call of a missing weak function also has the displacement 0.
    is_explained |= is_in_sorted(sites - 4, static.claimed) & (program.elf.read(sites - 4, "<i4") == 0)
    return to_int64(sites[~is_explained])


def _find_possible_data(
    program: Program, static: StaticRelocations, operands: Operands, sites: Int64Array
) -> BoolArray:
    """Return `may_contain_data`. `operands` are those without a relocation, and `sites` are unexplained."""
    atoms, code = program.atoms, program.code
    may_contain_data = ~atoms.has_body
    invalid_atom = atoms.find(code.invalid)
    may_contain_data[invalid_atom[code.invalid < atoms.body_end[invalid_atom]]] = True
    may_contain_data[atoms.find(sites - 1)] = True
    may_contain_data[atoms.find(_find_impossible_operands(program, operands))] = True
    may_contain_data[atoms.find(_find_data_addresses(program, static, operands))] = True

    # Without an unwind entry, only a call to it or a relocation in it shows that a symbol is code.
    unproven = np.flatnonzero((atoms.kind == SectionKind.CODE) & ~may_contain_data)
    unproven = unproven[program.find_fde(atoms.start[unproven]) < 0]
    if len(unproven):
        first, stop = np.searchsorted(static.fields.field_address, [atoms.start[unproven], atoms.body_end[unproven]])
        is_called = is_in_sorted(atoms.start[unproven], sort_unique(code.operands.target[code.operands.is_branch]))
        may_contain_data[unproven[(first == stop) & ~is_called]] = True
    mask: BoolArray = may_contain_data & (atoms.kind == SectionKind.CODE)
    return mask


def _find_impossible_operands(program: Program, operands: Operands) -> Int64Array:
    """Return the addresses of the `operands` that point outside the file, or branch into an instruction."""
    code = program.code
    is_impossible = operands.is_branch & (code.get_instruction_kind(operands.target) == InstructionKind.INSIDE)
    # glibc jumps over a lock prefix while it has one thread.
    rows = np.flatnonzero(is_impossible & (code.get_instruction_kind(operands.target - 1) == InstructionKind.PLAIN))
    is_impossible[rows] = program.elf.read(operands.target[rows] - 1, "u1") != _LOCK_PREFIX
    is_impossible |= program.get_section_kind(operands.target) == SectionKind.NON_ALLOC
    return to_int64(operands.field_address[is_impossible])


def _find_data_addresses(program: Program, static: StaticRelocations, operands: Operands) -> Int64Array:
    """Return the addresses in code that something may read as a table, or at which a relocated field is no operand."""
    atoms, code, fields = program.atoms, program.code, static.fields
    fields = fields[~fields.is_branch & (fields.symbol >= 0) & (fields.indirect_address < 0)]
    is_in_code, targets = code.contains(fields.field_address), fields.target_address
    is_into_instruction = code.contains(targets) & (code.get_instruction_kind(targets) == InstructionKind.INSIDE)
    # A `lea` of its own address only finds the GOT.
    taken = operands.target[~operands.is_branch & (operands.target != operands.instruction_address)]
    taken = np.append(taken, targets[~fields.has_unknown_base & (is_in_code | is_into_instruction)])
    taken = taken[code.contains(taken)]
    # On i386, a field with an unknown base is the usual way to add an offset to a get-PC site.
    relative = fields.field_address[is_in_code & fields.has_unknown_base & (program.elf.word_size == 8)]
    absolute = fields[is_in_code & (fields.base != FixupBase.PC)]
    is_operand = code.is_inside_instruction(absolute.field_address, get_field_sizes(absolute.kind))
    return np.concatenate(
        [taken[taken != atoms.start[atoms.find(taken)]], relative, absolute.field_address[~is_operand]]
    )


def _refuse_missing_relocations(program: Program, operands: Operands) -> None:
    atoms, plan = program.atoms, program.plan
    source, target = atoms.find(operands.field_address), atoms.find(operands.target)
    section_index = atoms.section[source]
    leaves_section = (operands.target < plan.start[section_index]) | (operands.target > plan.end[section_index])
    # Code that is not split is not checked for data, so there only a branch to a function or PLT entry is certain.
    is_certain = (atoms.kind[source] == SectionKind.CODE) | operands.is_branch & (
        operands.target == atoms.start[target]
    )
    for address in operands.field_address[leaves_section & is_certain][:1]:
        cause = f"the operand at {address:#x} leaves its section with no relocation"
        raise UnsupportedError(cause, "link it with -Wl,-q, and let no other tool edit it first")
