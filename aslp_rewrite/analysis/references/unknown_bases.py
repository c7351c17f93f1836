"""PC-relative fields that are not an instruction's operand.

`.long label - base` has one relocation type whether its base is the field itself, the start of a jump table
or a register that holds a return address. Only the base tells where the field points.
"""

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, link_atoms
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.jump_tables import find_entry_targets
from aslp_rewrite.analysis.references.tables import RelocatedFields, TargetRange, wrap_addresses
from aslp_rewrite.elf import constants as c
from aslp_rewrite.model.rewrite_map import ConstraintReason
from aslp_rewrite.util.arrays import BoolArray, Int64Array, is_in_sorted

# From the start of an operand to the end of an instruction that could not be decoded.
_MAX_TAIL_LENGTH = 8


def find_target_ranges(
    program: Program,
    all_fields: RelocatedFields,
    fields: RelocatedFields,
    section: Int64Array,
    get_pc_sites: Int64Array,
) -> TargetRange:
    """Return where each of `fields` can point, given that its relocation names the paired `section`.

    `all_fields` has every relocated field of the file.
    """
    lowest, highest = fields.target_address.copy(), fields.target_address.copy()
    is_jump_table_entry = np.zeros(len(fields), bool)
    is_executable = np.array([header.is_executable for header in program.elf.sections])
    containing_section = program.atoms.section[program.atoms.find(fields.field_address)]
    rows = np.flatnonzero(~is_executable[containing_section] & (fields.has_unknown_base | is_executable[section]))
    if len(rows):
        entries = find_entry_targets(program, all_fields, fields[rows], is_executable[section[rows]])
        lowest[rows], highest[rows], is_jump_table_entry[rows] = entries.get_columns()

    rows = np.flatnonzero(fields.has_unknown_base & is_executable[containing_section])
    address, target = fields.field_address[rows], fields.target_address[rows]
    # `call thunk; add $table-.,%ebx`, or the same with `pop`, is relative to the return address.
    instruction = program.code.find_instruction_start(address)
    site = np.where(is_in_sorted(instruction, get_pc_sites), instruction, instruction - 1)
    is_from_site = is_in_sorted(site, get_pc_sites) & ~program.code.is_unreliable(address)
    from_site = wrap_addresses(target - address + site, program.elf.word_size)
    # Any other base is a label somewhere in the field's own section.
    start, end = program.plan.start[containing_section[rows]], program.plan.end[containing_section[rows]]
    lowest[rows] = np.where(is_from_site, from_site, target - address + start)
    highest[rows] = np.where(is_from_site, from_site, target - address + end + _MAX_TAIL_LENGTH)
    if program.elf.word_size == 8:
        is_operand = ~is_from_site & _is_undecoded_operand(program, address)
        lowest[rows[is_operand]], highest[rows[is_operand]] = target[is_operand], target[is_operand] + _MAX_TAIL_LENGTH
    return TargetRange(lowest, highest, is_jump_table_entry)


def _is_undecoded_operand(program: Program, addresses: Int64Array) -> BoolArray:
    """Return a mask of the fields at `addresses` that follow a RIP-relative ModRM byte and an invalid byte."""
    has_modrm = program.elf.read(addresses - 1, "u1") & 0xC7 == 0x05
    is_in_function = addresses < program.atoms.body_end[program.atoms.find(addresses)]
    mask: BoolArray = has_modrm & is_in_function & program.code.is_unreliable(addresses)
    return mask


def find_base_constraints(program: Program, fields: RelocatedFields) -> AdjacencyConstraints:
    """Each of `fields` holds `symbol - base`, and is patched as if its base moved with it. So the base must."""
    symbols, atoms = program.symbols, program.atoms
    fields = fields[(symbols.section[fields.symbol] != c.SHN_UNDEF) & (fields.indirect_address < 0)]
    base = symbols.value[fields.symbol] - fields.target_address + fields.field_address
    base, atom = wrap_addresses(base, program.elf.word_size), atoms.find(fields.field_address)
    # An assembler accepts only a base in the field's own section. Any other value includes an offset from the symbol.
    is_base = (program.plan.find_section(base) == atoms.section[atom]) & (atoms.kind[atom] < SectionKind.PLT)
    return link_atoms(atom[is_base], atoms.find(base[is_base]), ConstraintReason.OFFSET)
