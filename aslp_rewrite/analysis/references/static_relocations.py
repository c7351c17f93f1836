"""Reads the static relocations. They locate a field and name its symbol; the bytes say what the field means now."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.dynamic_relocations import DynamicRelocations
from aslp_rewrite.analysis.references.tables import RelocatedFields, get_displacement_kind, wrap_addresses
from aslp_rewrite.analysis.references.unnamed_pointers import find_unnamed_pointers
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile, Section
from aslp_rewrite.elf.relocations import Relocations, read_relocations
from aslp_rewrite.elf.sframe import SFRAME_SECTION
from aslp_rewrite.elf.symbols import ABSOLUTE
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.model.rewrite_map import FixupBase, FixupKind
from aslp_rewrite.util.arrays import (
    BoolArray,
    ByteArray,
    Columns,
    Int64Array,
    find_floor_index,
    is_in_sorted,
    mark_run_starts,
    sort_unique,
    to_int64,
)
from aslp_rewrite.util.threads import map_in_threads
from aslp_rewrite.x86 import relaxations
from aslp_rewrite.x86.instruction_info import InstructionKind
from aslp_rewrite.x86.relocations import Formula, get_type_attribute, get_type_name

_ROWS_PER_BATCH = 1 << 17
_BASES = np.full(len(Formula), FixupBase.NONE, np.uint8)
_BASES[[Formula.PC_RELATIVE, Formula.GOT_FROM_PC, Formula.SLOT_FROM_PC]] = FixupBase.PC
_BASES[[Formula.GOT_RELATIVE, Formula.SLOT_FROM_GOT]] = FixupBase.GOT


class StaticRelocations(NamedTuple):
    fields: RelocatedFields  # in address order
    claimed: Int64Array  # sorted addresses of the fields that the assembler cannot have resolved
    got_sites: Int64Array  # the addresses relative to which code computes that of the GOT
    got_base: int
    tls_slots: Int64Array
    unnamed_pointers: Int64Array  # sorted addresses of the `fields` whose relocation the linker has blanked


@dataclass(frozen=True)
class _RelocationRows(Columns):
    field_address: Int64Array
    type: Int64Array
    symbol: Int64Array
    addend: Int64Array
    formula: ByteArray
    is_in_code: BoolArray


def read_static_relocations(program: Program, dynamic: DynamicRelocations) -> StaticRelocations:
    elf = program.elf
    tables = [s for s in elf.sections if s.holds_relocations and not s.is_alloc and _is_patched(elf.sections[s.info])]
    rows = _RelocationRows.join([_make_empty_rows(), *(_read_table(program, table) for table in tables)])
    if (np.diff(rows.field_address) < 0).any():
        rows = rows[np.argsort(rows.field_address, kind="stable")]
    got_base, got_sites = _find_got_base(program, rows[rows.formula == Formula.GOT_FROM_PC])
    tls, removed_calls = _find_thread_local_fields(program, rows, got_base)
    is_live = (
        (rows.formula > Formula.CONSTANT) & (rows.formula < Formula.TLS_SLOT) & mark_run_starts(rows.field_address)
    )
    is_live[removed_calls] = False
    is_live &= ~is_in_sorted(rows.field_address, dynamic.overridden)
    selected = np.flatnonzero(is_live)
    batches = [selected[start : start + _ROWS_PER_BATCH] for start in range(0, len(selected), _ROWS_PER_BATCH)]
    fields = RelocatedFields.join(
        [tls, *map_in_threads(lambda batch: _read_fields(program, rows[batch], got_base, dynamic), batches)]
    )
    if len(tls):
        fields = fields[np.argsort(fields.field_address, kind="stable")]
    claimed = np.sort(np.concatenate([fields.field_address, dynamic.overridden]), kind="stable")
    unnamed = find_unnamed_pointers(program, dynamic, claimed)
    if len(unnamed):
        fields = RelocatedFields.join([fields, unnamed])
        fields = fields[np.argsort(fields.field_address, kind="stable")]
    return StaticRelocations(
        fields, claimed, got_sites, got_base, sort_unique(tls.target_address), unnamed.field_address
    )


def _is_patched(target: Section) -> bool:
    return target.is_alloc and target.name not in (".eh_frame", SFRAME_SECTION)


def _make_empty_rows() -> _RelocationRows:
    return _RelocationRows(to_int64(), to_int64(), to_int64(), to_int64(), np.zeros(0, np.uint8), np.zeros(0, bool))


def _read_table(program: Program, table: Section) -> _RelocationRows:
    elf = program.elf
    target, relocations = elf.sections[table.info], read_relocations(elf, table)
    if not relocations.type.all():
        relocations = relocations[relocations.type != 0]
    formula = get_type_attribute(elf.word_size, relocations.type, "formula")
    if len(relocations) and relocations.symbol.max() >= len(program.symbols):
        raise DamagedError(
            f"{table.name} names symbol {relocations.symbol.max()}, but .symtab has {len(program.symbols)}"
        )
    _refuse_unknown_types(program, relocations, formula)
    last = (
        target.address + target.file_size + 3 - to_int64(get_type_attribute(elf.word_size, relocations.type, "width"))
    )
    for offset in relocations.field_address[
        ((relocations.field_address < target.address) | (relocations.field_address > last))
        & (formula > Formula.CONSTANT)
    ][:1]:
        raise DamagedError(f"{table.name} has r_offset={offset:#x}, outside {target.name}")
    return _RelocationRows(
        relocations.field_address,
        relocations.type,
        relocations.symbol,
        relocations.addend,
        formula,
        np.full(len(relocations), target.is_executable),
    )


def _refuse_unknown_types(program: Program, relocations: Relocations, formula: ByteArray) -> None:
    unsupported = np.flatnonzero((formula == Formula.UNKNOWN) | (formula == Formula.NARROW))
    is_constant = (formula[unsupported] == Formula.NARROW) & (
        program.symbols.section[relocations.symbol[unsupported]] == ABSOLUTE
    )
    for row in unsupported[~is_constant][:1]:
        name = get_type_name(program.elf.word_size, int(relocations.type[row]))
        raise UnsupportedError(
            f"relocation {name} at {relocations.field_address[row]:#x} is not understood", "leave this file unpermuted"
        )


def _make_byte_reader(elf: ElfFile, field_addresses: Int64Array) -> Callable[[int], Int64Array]:
    return lambda count: elf.read(field_addresses - count, "u1")


def _find_got_base(program: Program, got_rows: _RelocationRows) -> tuple[int, Int64Array]:
    """Return the base of GOT-relative fields, and the address that each of `got_rows` is relative to.

    mold's i386 base is not where its _GLOBAL_OFFSET_TABLE_ is, so the candidate that the most calls lead to is chosen.
    """
    elf, symbols = program.elf, program.symbols
    named = symbols.value[symbols.has_name(["_GLOBAL_OFFSET_TABLE_"]) & (symbols.section != 0)].tolist()
    candidates = named + [
        section.address for name in (".got.plt", ".got") if (section := elf.get_section_by_name(name))
    ]
    if not len(got_rows):
        return (candidates or [0])[0], to_int64()
    distance = _read_values(elf, got_rows.field_address, get_type_attribute(elf.word_size, got_rows.type, "width") == 8)
    if elf.word_size == 8:
        base = int(distance[0] + got_rows.field_address[0] - got_rows.addend[0])
        return base, base - distance

    def count_calls(base: int) -> int:
        sites = wrap_addresses(base - distance, 4)
        return int(
            (
                (program.code.get_instruction_kind(sites - 5) == InstructionKind.CALL)
                & (program.code.get_instruction_kind(sites) != 0)
            ).sum()
        )

    base = max(candidates or [0], key=count_calls)
    return base, wrap_addresses(base - distance, 4)


def _read_values(elf: ElfFile, field_addresses: Int64Array, is_wide: BoolArray) -> Int64Array:
    values = elf.read(field_addresses, "<i4")
    if is_wide.any():
        values[is_wide] = elf.read(field_addresses[is_wide], "<i8")
    return values


def _find_thread_local_fields(
    program: Program, rows: _RelocationRows, got_base: int
) -> tuple[RelocatedFields, Int64Array]:
    """Return the GOT operands that TLS relaxation left or created, and the `rows` of the calls that it removed."""
    elf, word_size = program.elf, program.elf.word_size
    index = np.flatnonzero((rows.formula >= Formula.TLS_SLOT) & (rows.formula <= Formula.TLS_SLOT_ADDRESS))
    field_address, formula = rows.field_address[index], rows.formula[index]
    by_address = formula == Formula.TLS_SLOT_ADDRESS
    before = _make_byte_reader(elf, field_address)
    is_kept = np.select(
        [by_address, formula == Formula.TLS_SLOT],
        [relaxations.has_tls_slot_address(before), relaxations.has_tls_slot_load(before, word_size)],
        relaxations.has_tls_slot_argument(before, word_size),
    )
    relaxed_call = (formula == Formula.TLS_CALL_SLOT) & ~is_kept
    moved = [field_address[relaxed_call] + offset for offset in relaxations.RELAXED_TLS_FIELD_OFFSETS[word_size]]
    field_addresses = np.concatenate(
        [
            field_address[is_kept],
            *(at[relaxations.is_tls_offset_addition(_make_byte_reader(elf, at), word_size)] for at in moved),
        ]
    )
    base = np.full(len(field_addresses), FixupBase.PC if word_size == 8 else FixupBase.GOT, np.uint8)
    base[: is_kept.sum()][by_address[is_kept]] = FixupBase.NONE
    origin = np.select([base == FixupBase.PC, base == FixupBase.GOT], [field_addresses + 4, got_base], 0)
    target_address = wrap_addresses(elf.read(field_addresses, "<i4") + origin, word_size)
    for address in field_addresses[program.get_section_kind(target_address) != SectionKind.GOT][:1]:
        raise UnsupportedError(
            f"the thread-local access at {address:#x} is not understood", "build it with gcc or clang"
        )
    calls = (index[relaxed_call] + 1).clip(max=len(rows) - 1)
    is_resolver = program.symbols.has_name(["__tls_get_addr", "___tls_get_addr"]) if len(calls) else np.zeros(0, bool)
    # gold and mold may have dropped the symbol with the call. Then only its address identifies the call.
    is_removed = is_resolver[rows.symbol[calls]] | (rows.field_address[calls] - field_address[relaxed_call] <= 8)
    never, kind = (
        np.zeros(len(field_addresses), bool),
        np.full(len(field_addresses), get_displacement_kind(word_size), np.uint8),
    )
    return RelocatedFields(
        field_addresses,
        kind,
        base,
        target_address,
        np.zeros(len(field_addresses), np.int64),
        target_address,
        never,
        never,
    ), calls[is_removed]


def _read_fields(
    program: Program, rows: _RelocationRows, got_base: int, dynamic: DynamicRelocations
) -> RelocatedFields:
    elf, word_size = program.elf, program.elf.word_size
    is_wide = get_type_attribute(word_size, rows.type, "width") == 8
    unsigned = get_type_attribute(word_size, rows.type, "unsigned") != 0
    rows, base = _undo_relaxation(program, rows, is_wide)
    narrow = np.where(unsigned, FixupKind.UNSIGNED32, get_displacement_kind(word_size))
    kind = np.where(is_wide, FixupKind.WORD64, narrow).astype(np.uint8)
    value = _read_values(elf, rows.field_address, is_wide)
    value[unsigned] &= 0xFFFFFFFF
    dynamic.apply_addends(rows.field_address, value)
    is_relative = base == FixupBase.PC
    total = wrap_addresses(
        value + np.where(is_relative, rows.field_address, (base == FixupBase.GOT) * got_base), word_size
    )
    to_end, is_branch = _find_instruction_ends(
        program, rows.field_address, np.flatnonzero(is_relative & rows.is_in_code & ~is_wide)
    )
    target_address = wrap_addresses(total + to_end, word_size)
    has_unknown_base = is_relative & (to_end == 0)
    indirect_address = _find_indirect_addresses(program, rows, total, target_address, is_branch, has_unknown_base)
    indirect_address[rows.formula == Formula.GOT_FROM_PC] = got_base
    symbol = np.where(rows.formula == Formula.GOT_FROM_PC, -1, rows.symbol)
    return RelocatedFields(
        rows.field_address, kind, base, target_address, symbol, indirect_address, is_branch, has_unknown_base
    )


def _undo_relaxation(program: Program, rows: _RelocationRows, is_wide: BoolArray) -> tuple[_RelocationRows, ByteArray]:
    """Return `rows` with true field addresses, and their bases. Most linkers keep a relaxed GOT access's type."""
    base = _BASES[rows.formula]
    slots = np.flatnonzero((rows.formula >= Formula.SLOT_FROM_PC) & rows.is_in_code & ~is_wide)
    before, field_address = _make_byte_reader(program.elf, rows.field_address[slots]), rows.field_address.copy()
    jump = relaxations.is_relaxed_to_jump(before)
    field_address[slots[jump]] -= 1
    is_direct = jump | relaxations.is_relaxed_to_branch(before)
    is_absolute = relaxations.is_relaxed_to_immediate(before)
    if program.elf.word_size == 4:
        # `mov $x@GOT,%reg` is not a relaxation, and `x@GOT` without a register is the slot's address.
        value = program.elf.read(rows.field_address[slots], "<u4")
        is_absolute &= value == program.symbols.value[rows.symbol[slots]]
        is_absolute |= relaxations.has_no_base_register(before)
    base[slots[is_absolute]] = FixupBase.NONE
    base[slots[is_direct]] = FixupBase.PC
    addend = rows.addend.copy()
    addend[slots[is_absolute]] = 0
    return replace(rows, field_address=field_address, addend=addend), base


def _find_instruction_ends(
    program: Program, field_addresses: Int64Array, selected: Int64Array
) -> tuple[Int64Array, BoolArray]:
    """Return each field's distance to the end of its instruction, and whether that instruction is a branch.

    The distance is 0 unless the field is among the rows `selected` and is a PC-relative operand.
    """
    code, operands = program.code, program.code.operands
    distance, is_branch = np.zeros(len(field_addresses), np.int64), np.zeros(len(field_addresses), bool)
    # After an invalid byte the decoder may be out of step. An opcode still shows a branch, but not an immediate's size.
    is_unreliable = code.is_unreliable(field_addresses[selected])
    matched, selected = selected[is_unreliable], selected[~is_unreliable]
    matched = matched[relaxations.is_after_branch_opcode(_make_byte_reader(program.elf, field_addresses[matched]))]
    distance[matched], is_branch[matched] = 4, True
    if len(operands):
        row = find_floor_index(operands.field_address, field_addresses[selected])
        is_listed = (operands.field_address[row] == field_addresses[selected]) & ~operands.is_short[row]
        matched, row, selected = selected[is_listed], row[is_listed], selected[~is_listed]
        distance[matched] = (
            operands.target[row] - field_addresses[matched] - program.elf.read(field_addresses[matched], "<i4")
        )
        is_branch[matched] = operands.is_branch[row]
    # Jumps within a function are not listed.
    instruction_kind = code.get_instruction_kind(code.find_instruction_start(field_addresses[selected]))
    matched = selected[
        ((instruction_kind == InstructionKind.JUMP) | (instruction_kind == InstructionKind.BRANCH))
        & (code.find_next_instruction(field_addresses[selected]) == field_addresses[selected] + 4)
    ]
    distance[matched], is_branch[matched] = 4, True
    return distance, is_branch


def _refuse_stale_relocations(program: Program, rows: _RelocationRows, is_undecoded: BoolArray) -> None:
    """Of `rows`, whose bytes do not follow their formula, refuse those in code that are not an instruction's operand.

    lld keeps the relocation of a jump that --optimize-bb-jumps has deleted, over the bytes of other instructions.
    """
    code = program.code
    is_operand = ~is_undecoded & code.is_inside_instruction(rows.field_address, np.full(len(rows), 4))
    is_operand |= code.is_unreliable(rows.field_address) & relaxations.is_after_operand_opcode(
        _make_byte_reader(program.elf, rows.field_address)
    )
    for row in np.flatnonzero(rows.is_in_code & ~is_operand & (rows.formula != Formula.GOT_FROM_PC))[:1]:
        name = get_type_name(program.elf.word_size, int(rows.type[row]))
        cause = f"relocation {name} at {rows.field_address[row]:#x} is not an instruction's operand"
        raise UnsupportedError(cause, "link it without --optimize-bb-jumps, and let no other tool edit it first")


def _find_indirect_addresses(
    program: Program,
    rows: _RelocationRows,
    total: Int64Array,
    target_address: Int64Array,
    is_branch: BoolArray,
    has_unknown_base: BoolArray,
) -> Int64Array:
    """Return the address of the PLT entry, GOT slot or copy that each field reaches instead of its symbol, or -1."""
    symbols = program.symbols
    value, indirect_address = symbols.value[rows.symbol], np.full(len(rows), -1)
    if program.elf.word_size == 8:
        implied = total - rows.addend
        replaced = np.flatnonzero(implied != value)
        is_by_section = symbols.type[rows.symbol[replaced]] == c.STT_SECTION
        is_undecoded = (rows.is_in_code & has_unknown_base)[replaced]
        # An undecoded operand ends 4 to 8 bytes before its instruction does, and a slot has at least 8 bytes.
        reached = target_address[replaced] + 8 * is_undecoded
        is_slot = rows.is_in_code[replaced] & (program.get_section_kind(reached) >= SectionKind.PLT)
        _refuse_stale_relocations(program, rows[replaced[~is_slot]], is_undecoded[~is_slot])
        # With -x, the addend of a relocation for a slot holds the symbol's offset in its section.
        uses_target = is_slot & ~is_undecoded | is_by_section
        indirect_address[replaced] = np.where(
            uses_target, np.where(is_slot, reached, target_address[replaced]), implied[replaced]
        )
        return indirect_address
    # REL has lost its addends, so only the section that a field reaches shows a replacement.
    section_kind = program.get_section_kind(target_address)
    is_undefined = symbols.section[rows.symbol] == c.SHN_UNDEF
    is_indirect = is_branch | is_undefined | (symbols.type[rows.symbol] == c.STT_GNU_IFUNC)
    replaced = (section_kind == SectionKind.PLT) & is_indirect | (section_kind == SectionKind.GOT) & (
        rows.formula == Formula.SLOT_FROM_GOT
    )
    return np.where(replaced, target_address, indirect_address)
