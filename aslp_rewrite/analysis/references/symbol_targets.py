"""Finds the atom or anchor that each symbol follows.

A linker script's `start = .;` between two output sections is assigned to either of them, and can mean the end of one
or the start of the other. Both meanings are kept: the two sections stay adjacent, and so do the atoms at their edges.
"""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AdjacencyConstraints, join_constraints, link_atoms, pin_atoms
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references import linker_symbols
from aslp_rewrite.analysis.references.tables import RelocatedFields
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.model.rewrite_map import ConstraintReason, Pin, ShuffleMode
from aslp_rewrite.util.arrays import BoolArray, Int64Array, to_int64


class SymbolTargets(NamedTuple):
    symbols: SymbolTable
    target_atom: Int64Array  # an atom or an anchor
    is_used: BoolArray  # a field other than a branch refers to it, or another file can
    script_labels: Int64Array  # indices of the used symbols that a linker script may have defined
    boundary_constraints: AdjacencyConstraints  # for the symbols at or beyond the edge of their stated section

    @property
    def has_segment_bounds(self) -> bool:
        """Whether a used symbol lies at the edge of a segment, and so may be a bound of the whole image."""
        return bool(self.boundary_constraints.pin.any())


def resolve_symbol_tables(program: Program, fields: RelocatedFields) -> list[SymbolTargets]:
    """Return the targets of .symtab, whose uses `fields` show, followed by those of .dynsym."""
    is_used = np.zeros(len(program.symbols), bool)
    is_used[fields.symbol[~fields.is_branch].clip(0)] = True
    exported = [SymbolTable(program.elf, section) for section in program.elf.sections if section.type == c.SHT_DYNSYM]
    uses = [(program.symbols, is_used), *((table, ~table.is_local) for table in exported)]
    return [_resolve_symbols(program, *use) for use in uses]


def find_region_anchor(program: Program, address: int) -> int:
    """Return the anchor for an `address` in a region whose size never changes."""
    return program.atoms.anchors.get_region_start(_find_region(program, address))


def _find_region(program: Program, address: int) -> int:
    return int(program.atoms.region[program.atoms.find(to_int64([address]))[0]])


def _resolve_symbols(program: Program, symbols: SymbolTable, is_used: BoolArray) -> SymbolTargets:
    atoms, value = program.atoms, symbols.value
    is_alloc = program.plan.kind[symbols.section.clip(0)] != SectionKind.NON_ALLOC
    target_atom = _find_stated_atoms(program, symbols, np.flatnonzero(is_alloc & (symbols.type != c.STT_TLS)))
    constraints = []
    for index in np.flatnonzero(linker_symbols.is_bound(symbols)).tolist():
        name, address = symbols.get_name(index), int(value[index])
        target_atom[index] = _find_bound_anchor(program, name, address, int(target_atom[index]))
        if name in linker_symbols.DATA_START and target_atom[index] != atoms.anchors.absolute:
            constraints.append(_link_objects_around(program, address))

    is_linker_defined = linker_symbols.is_linker_defined(symbols)
    # Assembly labels look the same as a script's symbols.
    is_label = is_used & is_alloc & (symbols.type == c.STT_NOTYPE) & (symbols.size == 0) & ~is_linker_defined
    start, end = to_int64([(section.address, section.end) for section in program.elf.sections])[
        symbols.section.clip(0)
    ].T
    is_outside = is_used & ((value < start) | (value > end)) & ~is_linker_defined
    is_resolved = (target_atom < len(atoms)) & (symbols.section > 0) & (symbols.type != c.STT_SECTION)
    # mold gives _TLS_MODULE_BASE_ a section and the value 0.
    is_absolute = is_resolved & _is_beyond_image(program, value) & ~is_outside
    target_atom[is_absolute] = atoms.anchors.absolute
    rows = np.flatnonzero(is_resolved & ~is_absolute & (is_outside | is_label & ((value == start) | (value == end))))
    rows = rows[program.get_section_kind(value[rows]) * symbols.is_function[rows] < SectionKind.PLT]
    target_atom[rows], edge_constraints = _resolve_boundary_symbols(program, symbols, rows, target_atom[rows])
    labels = np.flatnonzero(is_label & (target_atom < len(atoms)))
    return SymbolTargets(symbols, target_atom, is_used, labels, join_constraints([*constraints, edge_constraints]))


def _find_stated_atoms(program: Program, symbols: SymbolTable, defined: Int64Array) -> Int64Array:
    """Return for each symbol the nearest atom of its stated section, or its PLT entry. `defined` have a section."""
    atoms, value = program.atoms, symbols.value
    target_atom = np.full(len(symbols), atoms.anchors.absolute)
    target_atom[defined] = atoms.find_nearest_in_section(symbols.section[defined], value[defined])
    # mold gives an IFUNC the address of its PLT entry, and the section index of its resolver.
    functions = defined[symbols.is_function[defined]]
    in_plt = functions[program.get_section_kind(value[functions]) == SectionKind.PLT]
    # An imported function whose address is taken has its PLT entry as its value.
    imported = np.flatnonzero((symbols.section == c.SHN_UNDEF) & (value != 0))
    rows = np.append(in_plt, imported[program.get_section_kind(value[imported]) != SectionKind.NON_ALLOC])
    target_atom[rows] = atoms.find(value[rows])
    return target_atom


def _is_beyond_image(program: Program, addresses: Int64Array) -> BoolArray:
    mask: BoolArray = (addresses < program.atoms.start[0]) | (addresses > program.elf.loads[-1].end + c.PAGE)
    return mask


def _find_bound_anchor(program: Program, name: str, address: int, atom: int) -> int:
    """Return the anchor of the linker's symbol `name`, or its `atom` if `address` is not the edge that it should be."""
    anchors, regions = program.atoms.anchors, program.plan.regions
    if name in linker_symbols.FILE_START:
        return anchors.get_region_start(0) if address == regions[0].start else atom
    if not regions[0].start < address <= program.elf.loads[-1].end + c.PAGE:
        return atom
    if name in (*linker_symbols.TABLE_START, *linker_symbols.DATA_START):
        return find_region_anchor(program, address)
    preceding = max(index for index, region in enumerate(regions) if region.start < address)
    is_last_code = regions[preceding].is_code and not any(region.is_code for region in regions[preceding + 1 :])
    if name in linker_symbols.CODE_END and is_last_code:
        return anchors.code_end if address >= regions[preceding].end else atom
    for index, region in enumerate(regions):
        if name == "__bss_start" and region.is_nobits and region.start == address:
            return anchors.get_region_start(index)
    return anchors.get_region_end(preceding) if address >= regions[preceding].end else atom


def _link_objects_around(program: Program, data_start: int) -> AdjacencyConstraints:
    """If `data_start` is inside a shuffled region, an object that moved below it would be hidden from a collector."""
    index = _find_region(program, data_start)
    region = program.plan.regions[index]
    first, stop = np.searchsorted(program.atoms.region, [index, index + 1])
    is_inside = data_start > region.start and region.shuffle_mode == ShuffleMode.SHUFFLED
    return link_atoms(to_int64([first]), to_int64([stop - 1 if is_inside else first]), ConstraintReason.LABEL)


def _resolve_boundary_symbols(
    program: Program, symbols: SymbolTable, rows: Int64Array, stated: Int64Array
) -> tuple[Int64Array, AdjacencyConstraints]:
    """Return the atoms of the symbols `rows`, and the constraints that keep both sides of each where they were.

    `stated` has the nearest atom of the section that each symbol names.
    """
    atoms, regions, value = program.atoms, program.plan.regions, symbols.value[rows]
    lower = atoms.find(value - 1)
    upper = np.searchsorted(atoms.end, value, side="right").clip(max=len(atoms) - 1)
    load = to_int64([region.load_index for region in regions])[atoms.region]
    is_inside_upper = (atoms.start[upper] < value) & (value < atoms.end[upper])
    for row in rows[is_inside_upper & (load[upper] != load[stated]) | _is_beyond_image(program, value)][:1].tolist():
        section = program.elf.sections[symbols.section[row]]
        cause = f"symbol '{symbols.get_name(row)}' has st_value={symbols.value[row]:#x}, far outside {section.name}"
        raise UnsupportedError(cause, "define it inside its section, or leave this file unpermuted")

    target = np.where(atoms.start[upper] == value, upper, stated)
    is_resized = np.array([region.shuffle_mode == ShuffleMode.RELR for region in regions])[atoms.region]
    is_at_segment_edge = load[lower] != load[upper]
    constraints = [
        pin_atoms(upper[is_at_segment_edge], Pin.FIRST),
        pin_atoms(lower[is_at_segment_edge | (value >= atoms.end[-1])], Pin.LAST),
    ]
    for neighbour in (stated, lower, upper):
        is_linked = (load[neighbour] == load[target]) & ~is_resized[neighbour]
        constraints.append(link_atoms(target[is_linked], neighbour[is_linked], ConstraintReason.LABEL))
    return target, join_constraints(constraints)
