"""The address fields of the sections that the linker creates, which no static relocation describes."""

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.dynamic_relocations import DynamicRelocations
from aslp_rewrite.analysis.references.static_relocations import StaticRelocations
from aslp_rewrite.analysis.references.symbol_targets import find_region_anchor
from aslp_rewrite.analysis.references.tables import (
    NO_REFERENCES,
    RelocatedFields,
    ResolvedReferences,
    get_address_kind,
    get_displacement_kind,
    make_pointer_fields,
    make_references,
    wrap_addresses,
)
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.dynamic import read_dynamic_entries, read_dynamic_values
from aslp_rewrite.elf.eh_frame import FDE_START_OFFSET, Pointers, read_search_table
from aslp_rewrite.elf.symbols import ABSOLUTE
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.model.rewrite_map import FixupBase, FixupKind
from aslp_rewrite.util.arrays import BoolArray, Int64Array, find_floor_index, is_in_sorted, sort_unique, to_int64
from aslp_rewrite.x86.instruction_info import InstructionKind
from aslp_rewrite.x86.relocations import DynamicKind

_RESERVED_SLOTS = 3
_TAGS_OF_CODE = {c.DT_INIT, c.DT_FINI, c.DT_TLSDESC_PLT, c.DT_TLSDESC_GOT}
_TAGS_OF_TABLES = {
    *(c.DT_PLTGOT, c.DT_HASH, c.DT_STRTAB, c.DT_SYMTAB, c.DT_RELA, c.DT_REL, c.DT_JMPREL, c.DT_RELR),
    *(c.DT_INIT_ARRAY, c.DT_FINI_ARRAY, c.DT_PREINIT_ARRAY, c.DT_GNU_HASH, c.DT_VERSYM, c.DT_VERDEF, c.DT_VERNEED),
    c.DT_X86_64_PLT,
}
# Sizes, counts, flags and offsets into .dynstr, with DT_DEBUG, which the loader fills in.
_TAGS_OF_VALUES = {
    *(1, 2, 8, 9, 10, 11, 14, 15, 16, 18, 19, 20, 21, 22, 24, 27, 28, 29, 30, 33, 35, 37),
    *(0x6FFFFEFA, 0x6FFFFEFB, 0x6FFFFEFC, 0x6FFFFFF9, 0x6FFFFFFA, 0x6FFFFFFB, 0x6FFFFFFD, 0x6FFFFFFF),
    *(0x70000001, 0x70000003, 0x7FFFFFFD, 0x7FFFFFFF),
}


def find_symbol_slots(program: Program, static: StaticRelocations, dynamic: DynamicRelocations) -> RelocatedFields:
    """Return the GOT slots that hold a symbol's address, as if a relocation had named it."""
    elf, symbols, fields = program.elf, program.symbols, static.fields
    users = np.flatnonzero((fields.indirect_address >= 0) & (fields.symbol > 0))
    users = users[program.get_section_kind(fields.indirect_address[users]) == SectionKind.GOT]
    symbol_of_atom = np.zeros(len(program.atoms), np.int64)
    symbol_of_atom[program.atoms.find(fields.indirect_address[users])] = fields.symbol[users]
    atom = np.flatnonzero(symbol_of_atom)
    field_address, symbol = program.atoms.start[atom], symbol_of_atom[atom]
    target_address = elf.read(field_address, elf.format.address)
    dynamic.apply_addends(field_address, target_address)
    is_direct = (target_address == symbols.value[symbol]) | (symbols.type[symbol] == c.STT_SECTION)
    is_direct &= ~is_in_sorted(field_address, dynamic.overridden) & (
        (symbols.section[symbol] > 0) | (symbols.section[symbol] == ABSOLUTE)
    )
    return make_pointer_fields(elf.word_size, field_address, target_address, symbol)[is_direct]


def _resolve_by_address(
    program: Program, field_addresses: Int64Array, target_addresses: Int64Array
) -> ResolvedReferences:
    """Return references to the atoms that contain `target_addresses`. A value outside the file is no pointer."""
    is_inside = program.get_section_kind(target_addresses) != SectionKind.NON_ALLOC
    kind = get_address_kind(program.elf.word_size)
    return make_references(
        field_addresses[is_inside],
        kind,
        FixupBase.NONE,
        program.atoms.find(target_addresses[is_inside]),
        target_addresses[is_inside],
    )


def find_other_slot_references(
    program: Program, static: StaticRelocations, dynamic: DynamicRelocations, resolved: Int64Array
) -> ResolvedReferences:
    """Return the slots, other than those at `resolved`, that point to the PLT, to .dynamic or to an unused symbol."""
    elf, atoms = program.elf, program.atoms
    field_address = atoms.start[atoms.kind == SectionKind.GOT]
    field_address = field_address[
        ~is_in_sorted(field_address, resolved) & ~_is_thread_local(field_address, static, dynamic, elf.word_size)
    ]
    content = elf.read(field_address, elf.format.address)
    return _resolve_by_address(program, field_address[content != 0], content[content != 0])


def _is_thread_local(
    slots: Int64Array, static: StaticRelocations, dynamic: DynamicRelocations, word_size: int
) -> BoolArray:
    """Return a mask of the thread-local `slots`. An otherwise unused slot after one may be the second of a pair."""
    tls = sort_unique(
        np.append(
            static.tls_slots,
            dynamic.field_address[np.isin(dynamic.kind, (DynamicKind.TLS_PAIR, DynamicKind.TLS_OFFSET))],
        )
    )
    fields = static.fields
    is_used = sort_unique(fields.indirect_address[(fields.indirect_address >= 0) & (fields.symbol != 0)])
    return is_in_sorted(slots, tls) | is_in_sorted(slots - word_size, tls) & ~is_in_sorted(
        slots, dynamic.field_address
    ) & ~is_in_sorted(slots, is_used)


def find_pinned_slots(program: Program, static: StaticRelocations, dynamic: DynamicRelocations) -> BoolArray:
    """Return a mask of the atoms that keep their index: reserved and thread-local slots, and the PLT's header."""
    elf, atoms = program.elf, program.atoms
    slots = np.flatnonzero(atoms.kind == SectionKind.GOT)
    field_address, size = atoms.start[slots], atoms.end[slots] - atoms.start[slots]
    fields = static.fields
    is_used = is_in_sorted(field_address, dynamic.field_address) | is_in_sorted(
        field_address, sort_unique(fields.indirect_address[(fields.indirect_address >= 0) & (fields.symbol > 0)])
    )
    reserved = field_address - read_dynamic_values(elf).get(c.DT_PLTGOT, -c.PAGE)
    is_fixed = ~is_used | (size != elf.word_size) | _is_thread_local(field_address, static, dynamic, elf.word_size)
    is_fixed |= (
        (reserved >= 0)
        & (reserved < _RESERVED_SLOTS * elf.word_size)
        & ~is_in_sorted(field_address, dynamic.field_address)
    )
    if relro := elf.get_segment(c.PT_GNU_RELRO):
        is_fixed |= (field_address < relro.end) & (program.plan.end[atoms.section[slots]] > relro.end)
    is_pinned = np.zeros(len(atoms), bool)
    is_pinned[slots] = is_fixed
    for section in np.flatnonzero(program.plan.kind == SectionKind.PLT).tolist():
        entries = atoms.get_section_slice(section)
        sizes = atoms.end[entries] - atoms.start[entries]
        is_pinned[entries.start] = sizes[0] != sizes[-1] or (
            elf.sections[section].name == ".plt" and c.DT_PLTGOT in read_dynamic_values(elf)
        )
    return is_pinned


def find_plt_references(program: Program, got_base: int) -> ResolvedReferences:
    elf, code, atoms = program.elf, program.code, program.atoms
    tables = [NO_REFERENCES]
    for section in np.flatnonzero(program.plan.kind == SectionKind.PLT).tolist():
        header = elf.sections[section]
        operands = code.get_plt_operands(header.address, header.end)
        operands = operands[~operands.is_short]
        field_address, target_address, base = (
            operands.field_address,
            operands.target,
            np.full(len(operands), FixupBase.PC),
        )
        if elf.word_size == 4:
            columns = zip(
                (field_address, target_address, base),
                _find_i386_slot_operands(program, header.address, header.end, got_base),
                strict=True,
            )
            field_address, target_address, base = (np.append(*pair) for pair in columns)
        section_kind = program.get_section_kind(target_address)
        is_invalid = (code.invalid >= header.address) & (code.invalid < header.end)
        if (section_kind < SectionKind.PLT).any() or is_invalid.any():
            raise UnsupportedError(
                f"the entries of {header.name} are not understood", "link it with GNU ld, gold, lld or mold"
            )
        tables.append(
            make_references(
                field_address, get_displacement_kind(elf.word_size), base, atoms.find(target_address), target_address
            )
        )
    return ResolvedReferences.join(tables)


def _find_i386_slot_operands(
    program: Program, start: int, end: int, got_base: int
) -> tuple[Int64Array, Int64Array, Int64Array]:
    """Return the address, target and base of each operand in [start, end) that is absolute or relative to %ebx."""
    elf, code = program.elf, program.code
    addresses = np.arange(start, end)
    first = addresses[code.get_instruction_kind(addresses) != InstructionKind.INSIDE]
    field_address = code.find_next_instruction(first) - 4
    first, field_address = first[field_address > first], field_address[field_address > first]
    opcode, modrm, value = (
        elf.read(field_address - 2, "u1"),
        elf.read(field_address - 1, "u1"),
        elf.read(field_address, "<i4"),
    )
    has_modrm = (field_address - first >= 2) & np.isin(opcode, (0xFF, 0x8B, 0x8D))
    from_ebx = has_modrm & (modrm & 0xC7 == 0x83)
    # mold's header and lld's retpoline entries load an address with a one-byte opcode.
    absolute = has_modrm & (modrm & 0xC7 == 0x05) | (field_address - first == 1) & ((modrm == 0xA1) | (modrm == 0xB9))
    target_address = value + from_ebx * got_base & 0xFFFFFFFF
    is_slot = from_ebx | absolute & (program.get_section_kind(target_address) == SectionKind.GOT) & (
        elf.type == c.ET_EXEC
    )
    return field_address[is_slot], target_address[is_slot], np.where(from_ebx, FixupBase.GOT, FixupBase.NONE)[is_slot]


def find_relocation_table_references(
    program: Program, dynamic: DynamicRelocations, resolved: ResolvedReferences
) -> ResolvedReferences:
    """Return the r_offset and r_addend fields. An addend has the target of its field, which `resolved` lists."""
    atoms, kind = program.atoms, get_address_kind(program.elf.word_size)
    has_entry = dynamic.entry_address != 0
    tables = [
        make_references(
            dynamic.entry_address[has_entry],
            kind,
            FixupBase.NONE,
            atoms.find(dynamic.field_address[has_entry]),
            dynamic.field_address[has_entry],
        )
    ]
    is_relative = dynamic.kind == DynamicKind.RELATIVE
    is_explained = is_relative & is_in_sorted(dynamic.field_address, resolved.field_address)
    rows = np.flatnonzero(is_explained & (dynamic.addend_address != 0))
    target_atom = resolved.target_atom[find_floor_index(resolved.field_address, dynamic.field_address[rows])]
    tables.append(
        make_references(dynamic.addend_address[rows], kind, FixupBase.NONE, target_atom, dynamic.addend[rows])
    )
    in_got = program.get_section_kind(dynamic.field_address) == SectionKind.GOT
    for field_address in dynamic.field_address[is_relative & ~is_explained & ~in_got][:1]:
        cause = f"the pointer at {field_address:#x} has a dynamic relocation and no static one"
        if not _is_in_eh_frame(program, int(field_address)):
            raise UnsupportedError(cause, "link it with -Wl,-q, and let no other tool edit it first")
    # With -z mark-plt, a jump slot's addend is its PLT entry.
    is_by_address = (
        is_relative & ~is_explained
        | (dynamic.kind == DynamicKind.IRELATIVE)
        | (dynamic.kind == DynamicKind.JUMP_SLOT) & (dynamic.addend != 0)
    )
    rows = np.flatnonzero(is_by_address & ((dynamic.addend_address != 0) | ~in_got))
    rows = rows[(dynamic.addend_address[rows] != 0) | (dynamic.kind[rows] != DynamicKind.RELATIVE)]
    addend_field = np.where(
        dynamic.addend_address[rows] != 0, dynamic.addend_address[rows], dynamic.field_address[rows]
    )
    return ResolvedReferences.join([*tables, _resolve_by_address(program, addend_field, dynamic.addend[rows])])


def _is_in_eh_frame(program: Program, address: int) -> bool:
    section = program.elf.get_section_by_name(".eh_frame")
    return section is not None and section.address <= address < section.end


def find_dynamic_section_references(program: Program) -> ResolvedReferences:
    elf, section = program.elf, program.elf.get_section_by_type(c.SHT_DYNAMIC)
    rows = []
    for index, (tag, value) in enumerate(read_dynamic_entries(elf).tolist()):
        if tag not in _TAGS_OF_VALUES | _TAGS_OF_CODE | _TAGS_OF_TABLES:
            raise UnsupportedError(f"the dynamic tag {tag:#x} is not understood", "leave this file unpermuted")
        if section and value and tag not in _TAGS_OF_VALUES:
            if not elf.loads[0].address <= value <= elf.loads[-1].end:
                raise DamagedError(f"the dynamic tag {tag:#x} has d_ptr={value:#x}, is_outside the segments")
            target_atom = (
                int(program.atoms.find(to_int64([value]))[0])
                if tag in _TAGS_OF_CODE
                else find_region_anchor(program, value)
            )
            rows.append((section.address + (2 * index + 1) * elf.word_size, target_atom, value))
    field_address, target_atoms, target_address = to_int64(rows).reshape(-1, 3).T
    return make_references(field_address, get_address_kind(elf.word_size), FixupBase.NONE, target_atoms, target_address)


def find_unwind_references(program: Program) -> ResolvedReferences:
    elf, frames = program.elf, program.frames
    tables = [
        _resolve_frame_pointers(program, frames.fdes.start_pointers, True),
        _resolve_frame_pointers(program, frames.handlers, False),
    ]
    header = elf.get_section_by_name(".eh_frame_hdr")
    if header and header.file_size:
        _check_search_table(program, header.address)
        kind = to_int64([header.address + 4])
        pointer = Pointers(kind, kind + elf.read(kind, "<i4"), to_int64([4]), np.ones(1, bool))
        tables.append(_resolve_frame_pointers(program, pointer, False))
    return ResolvedReferences.join(tables)


def _check_search_table(program: Program, header: int) -> None:
    """The table of .eh_frame_hdr at `header` is rebuilt from the FDEs that it lists, so it must agree with them."""
    table, fdes = (
        wrap_addresses(to_int64(read_search_table(program.elf)) + header, program.elf.word_size),
        program.frames.fdes,
    )
    row = find_floor_index(fdes.start_field, table[:, 1] + FDE_START_OFFSET)
    is_wrong = np.append(fdes.start_field, 0)[row] != table[:, 1] + FDE_START_OFFSET
    for index in np.flatnonzero(is_wrong | (np.append(fdes.start, 0)[row] != table[:, 0]))[:1]:
        raise DamagedError(
            f"entry_address {index} of .eh_frame_hdr, for {table[index, 0]:#x}, matches no FDE in .eh_frame"
        )


def _resolve_frame_pointers(program: Program, pointers: Pointers, describes_whole_plt: bool) -> ResolvedReferences:
    """An FDE for a PLT describes the whole table, while a personality routine may be one entry of it."""
    atoms, word_size = program.atoms, program.elf.word_size
    pointers = pointers[pointers.target != 0]
    section_kind, atom = program.get_section_kind(pointers.target), atoms.find(pointers.target)
    # An empty function may lie at the very end of its section.
    is_outside = (section_kind == SectionKind.NON_ALLOC) & (pointers.target != atoms.end[atom])
    target_atom = np.where(
        describes_whole_plt & (section_kind == SectionKind.PLT),
        atoms.anchors.get_region_start(0) + atoms.region[atom],
        atom,
    )
    narrow = np.where(
        pointers.is_pc_relative | (word_size == 4), get_displacement_kind(word_size), FixupKind.UNSIGNED32
    )
    kind = np.where(pointers.width == 8, FixupKind.WORD64, narrow)
    base = np.where(pointers.is_pc_relative, FixupBase.PC, FixupBase.NONE)
    return make_references(
        pointers.field_address, kind, base, np.where(is_outside, atoms.anchors.absolute, target_atom), pointers.target
    )
