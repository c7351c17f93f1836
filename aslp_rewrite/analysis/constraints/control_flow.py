"""Constraints for code that can fall through into its neighbour, and for the bytes between functions."""

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import (
    AdjacencyConstraints,
    join_constraints,
    link_atoms,
    link_within_region,
)
from aslp_rewrite.analysis.constraints.biased_pointers import PATCHABLE_ENTRY_LIST
from aslp_rewrite.analysis.partition.padding import exceeds_alignment, find_trap_runs, has_hook_prologue, may_be_prefix
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind, is_standard_section
from aslp_rewrite.analysis.references.resolved_branches import ResolvedBranches
from aslp_rewrite.analysis.references.tables import RelocatedFields
from aslp_rewrite.model.rewrite_map import ConstraintReason
from aslp_rewrite.util.arrays import BoolArray, Int64Array, is_in_sorted, to_int64
from aslp_rewrite.x86.instruction_info import InstructionKind
from aslp_rewrite.x86.relaxations import is_padding

# -fsanitize=function puts this many bytes before a function.
_MAX_PREFIX_LENGTH = 8
_DW_CFA_NOP = 0x00
_DW_CFA_ADVANCES = (0x02, 0x03, 0x04)

# Functions that their standard or ABI says never return.
_NORETURN_FUNCTIONS = """abort exit _exit _Exit quick_exit thrd_exit pthread_exit longjmp _longjmp siglongjmp
    __longjmp_chk __assert_fail __assert_perror_fail __stack_chk_fail __stack_chk_fail_local __chk_fail __fortify_fail
    __libc_fatal err errx verr verrx _Unwind_Resume __cxa_throw __cxa_rethrow __cxa_bad_cast __cxa_bad_typeid
    __cxa_call_unexpected __cxa_throw_bad_array_new_length __cxa_pure_virtual _ZSt9terminatev""".split()  # noqa: SIM905


def find_fall_through_constraints(program: Program, fields: RelocatedFields) -> tuple[BoolArray, AdjacencyConstraints]:
    """Return a mask of the atoms that control can leave at their end, and the links that this and prefixes need."""
    atoms = program.atoms
    code_atoms = np.flatnonzero(atoms.kind == SectionKind.CODE)
    functions, nameless = code_atoms[atoms.has_body[code_atoms]], code_atoms[~atoms.has_body[code_atoms]]
    last = _find_last_instructions(program, functions)
    kind = program.code.get_instruction_kind(last)
    calls = np.flatnonzero(kind == InstructionKind.CALL)
    is_open = kind < InstructionKind.JUMP
    is_open[calls] = ~(
        _is_return_impossible(program, functions[calls]) | _is_noreturn_call(program, fields, last[calls])
    )
    open_functions = functions[is_open | program.code.is_unreliable(last)]
    falls_through = np.zeros(len(atoms), bool)
    falls_through[open_functions] = falls_through[nameless] = True

    suffixes = nameless[~_are_prefixes(program, fields, nameless)]
    is_closed = kind >= InstructionKind.CALL
    with_prefix = np.append(nameless, _find_functions_over_prefixes(program, functions[is_closed], last[is_closed]))
    constraints = [
        link_within_region(atoms, open_functions, open_functions + 1, ConstraintReason.FALL_THROUGH),
        _link_following_sections(program, functions[~is_closed]),
        link_within_region(atoms, with_prefix, with_prefix + 1, ConstraintReason.OPAQUE_CODE),
        link_within_region(atoms, suffixes - 1, suffixes, ConstraintReason.OPAQUE_CODE),
    ]
    return falls_through, join_constraints(constraints)


def find_padding_constraints(program: Program, fields: RelocatedFields) -> tuple[BoolArray, AdjacencyConstraints]:
    """Return a mask of the code atoms whose bytes after the function one of `fields` points to, and so may be data.

    A pointer to the first byte of a prefix may instead mark the end of the preceding function, which gives a link.
    """
    atoms = program.atoms
    rows = np.flatnonzero(~fields.is_branch & ~fields.has_unknown_base)
    targets = fields.target_address[rows]
    atom = atoms.find(targets)
    is_in_padding = (atoms.kind[atom] == SectionKind.CODE) & (targets >= atoms.body_end[atom])
    rows, atom, targets = rows[is_in_padding], atom[is_in_padding], targets[is_in_padding]
    is_listed = program.is_in_sections(fields.field_address[rows], PATCHABLE_ENTRY_LIST)
    may_mark_end = atom[(targets == atoms.start[atom]) & ~is_listed]
    is_referenced = np.zeros(len(atoms), bool)
    is_referenced[atom[targets < atoms.end[atom]]] = True
    return is_referenced, link_within_region(atoms, may_mark_end - 1, may_mark_end, ConstraintReason.LABEL)


def find_resolved_operand_constraints(program: Program, branches: ResolvedBranches) -> AdjacencyConstraints:
    """Return the links for the operands of `branches` that cannot be patched, or that point between functions."""
    atoms, operands, source, target = program.atoms, branches.operands, branches.source, branches.target
    is_certain = ~branches.may_contain_data[source]
    is_fixed = (branches.is_to_entry | is_certain) & ~branches.is_patchable
    padded = target[is_certain & operands.is_branch & (operands.target >= atoms.body_end[target])]
    # Assembly without unwind entries may mark the end of one function where the next starts.
    ends = np.flatnonzero(branches.is_patchable & ~operands.is_branch & (atoms.body_end[target - 1] == operands.target))
    ends = target[ends[program.find_fde(operands.target[ends] - 1) < 0]]
    constraints = [
        link_atoms(source[is_fixed], target[is_fixed], ConstraintReason.OPAQUE_CODE),
        link_within_region(atoms, padded, padded + 1, ConstraintReason.FALL_THROUGH),
        link_within_region(atoms, ends - 1, ends, ConstraintReason.LABEL),
    ]
    return join_constraints(constraints)


def _get_section_alignments(program: Program, atoms: Int64Array) -> Int64Array:
    return to_int64([section.align for section in program.elf.sections])[program.atoms.section[atoms]]


def _find_functions_over_prefixes(program: Program, functions: Int64Array, last: Int64Array) -> Int64Array:
    """Return the `functions` that lack .size and so include the next one's prefix, after their `last` instruction."""
    rows = np.flatnonzero(program.atoms.body_end[functions] == program.atoms.end[functions])
    functions, end = functions[rows], program.atoms.end[functions[rows]]
    start = np.minimum(program.code.find_next_instruction(last[rows]), find_trap_runs(program.elf, end))
    return functions[may_be_prefix(program.elf, start, end, _get_section_alignments(program, functions))]


def _link_following_sections(program: Program, open_functions: Int64Array) -> AdjacencyConstraints:
    """Assembly at the end of .text may fall through into a section that a linker script has put after it."""
    atoms = program.atoms

    def is_followed_by_custom_code(atom: int) -> bool:
        following = program.elf.sections[atoms.section[atom + 1]]
        is_adjacent = following.address - atoms.end[atom] < max(following.align, 1)
        return bool(following.is_executable and is_adjacent and not is_standard_section(following))

    last = open_functions[open_functions + 1 < len(atoms)]
    last = last[atoms.region[last] != atoms.region[last + 1]]
    last = to_int64(list(filter(is_followed_by_custom_code, last.tolist())))
    return link_atoms(last, last + 1, ConstraintReason.FALL_THROUGH)


def _are_prefixes(program: Program, fields: RelocatedFields, nameless: Int64Array) -> BoolArray:
    """Return a mask of the `nameless` atoms that can belong only to the following function."""
    start, end = program.atoms.start[nameless], program.atoms.end[nameless]
    listed = np.sort(fields.target_address[program.is_in_sections(fields.field_address, PATCHABLE_ENTRY_LIST)])
    is_prefix = np.searchsorted(listed, end) > np.searchsorted(listed, start)
    is_prefix |= has_hook_prologue(program.elf, end)
    is_prefix |= ~exceeds_alignment(start, end, _get_section_alignments(program, nameless))
    for row, (first, stop) in enumerate(zip(start.tolist(), end.tolist(), strict=True)):
        if not _is_all_padding(program, first, stop):
            prefix_start = stop - _MAX_PREFIX_LENGTH
            is_prefix[row] = first <= prefix_start and _is_all_padding(program, first, prefix_start)
    return is_prefix


def _is_all_padding(program: Program, start: int, end: int) -> bool:
    return is_padding(program.elf.read_bytes(start, end - start).tobytes(), program.elf.word_size)


def _find_last_instructions(program: Program, functions: Int64Array) -> Int64Array:
    """Return the address of the last instruction of each of `functions`, ignoring padding that its size includes."""
    code, atoms = program.code, program.atoms
    last = code.find_instruction_start(atoms.body_end[functions] - 1)
    for row in np.flatnonzero(code.get_instruction_kind(last) < InstructionKind.CALL).tolist():
        start, end = int(atoms.start[functions[row]]), int(atoms.body_end[functions[row]])
        transfers = start + np.flatnonzero(
            code.kinds[start - code.address : end - code.address] >= InstructionKind.CALL
        )
        # Long padding starts with a jump, so the transfer before the last may be the function's end.
        for transfer in transfers[-2:].tolist():
            if _is_all_padding(program, int(code.find_next_instruction(to_int64([transfer]))[0]), end):
                last[row] = transfer
                break
    return last


def _is_return_impossible(program: Program, functions: Int64Array) -> BoolArray:
    """Return a mask of the `functions`, which end in a call, that the unwind entries show not to continue after it.

    A call from inside a stack frame cannot return into a function whose entry says that it has no frame yet.
    """
    elf, atoms, fdes = program.elf, program.atoms, program.frames.fdes
    following = atoms.end[functions]
    fde, next_fde = program.find_fde(atoms.body_end[functions] - 1), program.find_fde(following)
    rows = np.flatnonzero((fde >= 0) & (next_fde >= 0) & (fde != next_fde))

    def read_first_opcode(fde_rows: Int64Array) -> Int64Array:
        return elf.read(fdes.cfi_address[fde_rows], "u1") * (fdes.cfi_address[fde_rows] < fdes.cfi_end[fde_rows])

    opcode = read_first_opcode(next_fde[rows])
    is_entry = (opcode == _DW_CFA_NOP) | (opcode >> 6 == 1) | np.isin(opcode, _DW_CFA_ADVANCES)
    # The compiler split a cold part from its function, and only jumps to it.
    is_entry |= is_in_sorted(following[rows], np.sort(program.symbols.value[program.is_cold_part]))
    is_impossible = np.zeros(len(functions), bool)
    is_impossible[rows] = (read_first_opcode(fde[rows]) != _DW_CFA_NOP) & is_entry
    return is_impossible


def _is_noreturn_call(program: Program, fields: RelocatedFields, calls: Int64Array) -> BoolArray:
    symbols = program.symbols
    # libstdc++'s std::__throw_* helpers do not return either.
    is_noreturn = symbols.has_prefix("_ZSt")
    rows = np.flatnonzero(is_noreturn)
    is_noreturn[rows] = [symbols.get_name(row)[6:].startswith("__throw_") for row in rows.tolist()]
    is_noreturn |= symbols.has_name(_NORETURN_FUNCTIONS)
    operands = fields.field_address[is_noreturn[fields.symbol] & (fields.symbol > 0)]
    return is_in_sorted(program.code.find_next_instruction(calls) - 4, operands)
