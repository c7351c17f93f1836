"""Pointers that have a relative dynamic relocation and no static one, as in the output of lld 22 with -O2.

The symbol is lost, and the address does not say which object is meant: `array - 1` points into its neighbour, which
may be in another section. So all data of the segment that such a pointer reaches moves as one.
"""

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, link_atoms
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references import linker_symbols
from aslp_rewrite.analysis.references.dynamic_relocations import DynamicRelocations
from aslp_rewrite.analysis.references.tables import RelocatedFields, make_pointer_fields
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import Section
from aslp_rewrite.elf.relocations import read_relocations
from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.model.rewrite_map import ConstraintReason
from aslp_rewrite.util.arrays import Int64Array, find_floor_index, is_in_sorted, sort_unique, to_int64
from aslp_rewrite.x86.relocations import DynamicKind

_LINKER_DATA = (".interp", ".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".relro_padding", ".tm_clone_table")


def find_unnamed_pointers(program: Program, dynamic: DynamicRelocations, relocated: Int64Array) -> RelocatedFields:
    """Return the pointers, other than those at the sorted addresses `relocated`, whose relocation lld has blanked.

    lld leaves one R_NONE with r_offset=0 for every relocation that it omits. A pointer whose value is that of a bound
    or a label gets that symbol, and any other the symbol index 0.
    """
    elf = program.elf
    rows = np.flatnonzero((dynamic.kind == DynamicKind.RELATIVE) & ~is_in_sorted(dynamic.field_address, relocated))
    section = program.plan.find_section(dynamic.field_address[rows])
    sections = set(section[program.plan.kind[section] != SectionKind.GOT].tolist())
    tables = [s for s in elf.sections if s.holds_relocations and not s.is_alloc and s.info in sections]
    blanked = [table.info for table in tables if not read_relocations(elf, table).field_address.all()]
    rows = rows[is_in_sorted(section, sort_unique(to_int64(blanked)))]
    targets = dynamic.addend[rows]
    return make_pointer_fields(elf.word_size, dynamic.field_address[rows], targets, _find_labels(program, targets))


def _find_labels(program: Program, addresses: Int64Array) -> Int64Array:
    """Return the index of a bound of the image or a label at each address, or 0."""
    if not len(addresses):
        return addresses
    symbols = program.symbols
    is_label = (symbols.size == 0) & (symbols.type <= c.STT_OBJECT) & ~linker_symbols.is_linker_defined(symbols)
    is_label |= linker_symbols.is_bound(
        symbols, (*linker_symbols.FILE_START, *linker_symbols.CODE_END, *linker_symbols.DATA_END)
    )
    labels = np.flatnonzero((is_label | symbols.has_name(linker_symbols.INIT_AND_FINI)) & (symbols.section > 0))
    labels = labels[np.argsort(symbols.value[labels], kind="stable")]
    label = np.append(labels, 0)[find_floor_index(symbols.value[labels], addresses)]
    return np.where(symbols.value[label] == addresses, label, 0)


def resolve_unnamed_pointers(program: Program, pointers: RelocatedFields) -> tuple[Int64Array, AdjacencyConstraints]:
    """Return the atom nearest to the target of each of `pointers`, and links to all data that it may mean."""
    atoms, regions, address = program.atoms, program.plan.regions, pointers.target_address
    preceding = atoms.find(address)
    following = np.minimum(preceding + 1, len(atoms) - 1)
    target = np.where(atoms.start[following] - address < address - atoms.end[preceding], following, preceding)
    is_data = np.array([_is_program_data(section) for section in program.elf.sections])
    # An address in the linker's own tables, between sections or inside an instruction is biased by an unknown amount.
    is_plausible = is_data[program.plan.find_section(address)] | is_data[program.plan.find_section(address - 1)]
    is_plausible |= program.code.may_start_instruction(address) | is_in_sorted(address, np.sort(program.plan.start))
    for row in np.flatnonzero(~is_plausible & (pointers.symbol == 0))[:1]:
        cause = f"the pointer at {pointers.field_address[row]:#x} has no static relocation, and points to no object"
        raise UnsupportedError(cause, "link it without -Wl,-O2")
    data_targets = target[~np.array([region.is_code for region in regions])[atoms.region[target]]]
    spans = []
    if len(data_targets):
        load = to_int64([region.load_index for region in regions])[atoms.region]
        candidates = np.append(np.flatnonzero(is_data[atoms.section] & (atoms.kind < SectionKind.PLT)), data_targets)
        for index in sort_unique(load[data_targets]).tolist():
            members = candidates[load[candidates] == index]
            spans.append((members.min(), members.max()))
    first, last = to_int64(spans).reshape(-1, 2).T
    return to_int64(target), link_atoms(first, last, ConstraintReason.STATIC)


def _is_program_data(section: Section) -> bool:
    is_data = section.type in (c.SHT_PROGBITS, c.SHT_NOBITS) and not section.is_executable
    return is_data and section.name not in _LINKER_DATA
