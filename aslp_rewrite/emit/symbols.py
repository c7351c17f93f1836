"""Updates symbol tables for a new layout."""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.symbols import ABSOLUTE, SymbolTable, store_section_indices
from aslp_rewrite.model.address_map import build_address_map
from aslp_rewrite.model.laid_out_file import LaidOutFile, find_section_indices
from aslp_rewrite.model.rewrite_map import RewriteMap, ShuffleMode
from aslp_rewrite.util.arrays import Int64Array, is_in_sorted, sort_unique, to_int64


def map_section_indices(rewrite_map: RewriteMap, source: LaidOutFile, destination: LaidOutFile) -> Int64Array:
    """Return the index in `destination` of each section of `source`, or 0."""
    by_name = {section.name: index for index, section in enumerate(destination.elf.sections) if not section.is_alloc}
    new_indices = to_int64([0 if section.is_alloc else by_name.get(section.name, 0) for section in source.elf.sections])
    new_indices[find_section_indices(rewrite_map, source)] = find_section_indices(rewrite_map, destination)
    new_indices[0] = 0
    return new_indices


def find_symbol_targets(rewrite_map: RewriteMap, file: LaidOutFile, symbols: SymbolTable) -> Int64Array:
    """Return the unit or anchor that each of `symbols`, a table of `file`, moves with."""
    anchors = rewrite_map.anchors
    region_of_section = np.full(len(file.elf.sections), -1)
    region_of_section[find_section_indices(rewrite_map, file)] = [section.region for section in rewrite_map.sections]
    region_of_section[0] = -1
    region = region_of_section[symbols.section.clip(0)]
    has_address = ((region >= 0) | (symbols.section == c.SHN_UNDEF) & (symbols.value != 0)) & (
        symbols.type != c.STT_TLS
    )
    is_unsplit = np.array(
        [*(region.shuffle_mode in (ShuffleMode.WHOLE, ShuffleMode.RELR) for region in rewrite_map.regions), False]
    )[region]
    follows_region = is_unsplit | (symbols.type == c.STT_SECTION)
    target = np.where(
        follows_region,
        anchors.get_region_start(0) + region,
        build_address_map(rewrite_map, file.layout).find_floor_units(symbols.value),
    )
    target[~has_address] = anchors.absolute
    shift = rewrite_map.compute_shifts(rewrite_map.linked, file.layout)
    boundary_targets = {
        (bound.name, bound.address + int(shift[bound.target])): bound.target for bound in rewrite_map.boundary_symbols
    }
    for row in np.flatnonzero(
        is_in_sorted(symbols.value, sort_unique(to_int64([address for _, address in boundary_targets])))
    ).tolist():
        if symbols.type[row] not in (c.STT_TLS, c.STT_FILE, c.STT_SECTION):
            target[row] = boundary_targets.get((symbols.get_name(row), int(symbols.value[row])), target[row])
    return target


def move_symbols(rewrite_map: RewriteMap, source: LaidOutFile, destination: LaidOutFile, table_type: int) -> None:
    """Write the values and section indices of the `table_type` tables of `source` to their copies in `destination`."""
    shift = rewrite_map.compute_shifts(source.layout, destination.layout)
    new_indices, elf = map_section_indices(rewrite_map, source, destination), destination.elf
    for index, section in enumerate(source.elf.sections):
        if section.type == table_type and new_indices[index]:
            symbols = SymbolTable(source.elf, section)
            rows = elf.read_table(elf.sections[new_indices[index]], elf.format.symbol)
            target = find_symbol_targets(rewrite_map, source, symbols)
            rows["value"] = symbols.value + shift[target]
            section_indices = new_indices[symbols.section.clip(0)]
            section_indices[target == rewrite_map.anchors.code_end] = max(
                i * s.is_executable for i, s in enumerate(elf.sections)
            )
            section_indices = np.where(
                symbols.section <= 0, symbols.section, np.where(section_indices == 0, ABSOLUTE, section_indices)
            )
            extension = store_section_indices(rows, section_indices)
            for extension_table in elf.sections:
                if extension_table.type == c.SHT_SYMTAB_SHNDX and extension_table.link == new_indices[index]:
                    elf.read_table(extension_table, "<u4")[:] = extension
