"""Writes the permuted file for a layout, with new file offsets and headers."""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile, Section, Segment
from aslp_rewrite.elf.sections import is_layout_dependent
from aslp_rewrite.elf.writer import NewSection, assemble_file, renumber_links, write_headers
from aslp_rewrite.emit import edits, move, symbols, tables, unwind_indices
from aslp_rewrite.emit.prepare import find_non_alloc_sections
from aslp_rewrite.layout.program_headers import build_program_headers
from aslp_rewrite.model.laid_out_file import LaidOutFile, compute_section_addresses, find_section_indices
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap, ShuffleMode
from aslp_rewrite.storage.section import SECTION_NAME
from aslp_rewrite.util.arrays import ByteArray, align_up, copy_bytes

_INT3 = 0xCC


def find_carried_sections(rewrite_map: RewriteMap, elf: ElfFile) -> list[int]:
    """Return the indices of the non-allocated sections of `elf` that outputs copy."""
    dropped = {SECTION_NAME, *rewrite_map.stale_sections}
    return [
        i
        for i in find_non_alloc_sections(elf)
        if elf.sections[i].name not in dropped and not is_layout_dependent(elf.sections[i])
    ]


def copy_and_relocate(
    rewrite_map: RewriteMap, source: LaidOutFile, destination: LaidOutFile, non_alloc_source: LaidOutFile
) -> None:
    """Fill in `destination`, which has its headers and copies of the carried sections of `non_alloc_source`."""
    move.copy_units(rewrite_map, source, destination)
    move.patch_fixups(rewrite_map, source, destination)
    unwind_indices.rebuild_search_table(source.elf, destination.elf)
    unwind_indices.rebuild_sframe(rewrite_map, source, destination)
    symbols.move_symbols(rewrite_map, source, destination, c.SHT_DYNSYM)
    symbols.move_symbols(rewrite_map, non_alloc_source, destination, c.SHT_SYMTAB)
    tables.move_probes(rewrite_map, non_alloc_source, destination)


def write_output(
    rewrite_map: RewriteMap, source: LaidOutFile, layout: Layout, added: list[NewSection], non_alloc_source: LaidOutFile
) -> ElfFile:
    """Return `source` in `layout`, with the sections `added` last, and without its digest and build ID.

    Non-allocated sections come from `non_alloc_source`, which is `source` or its debug file.
    """
    elf = source.elf
    segments, loaded_size = build_program_headers(rewrite_map, layout)
    loads = [segment for segment in segments if segment.type == c.PT_LOAD]
    allocated, carried = (
        _build_alloc_section_headers(rewrite_map, source, layout, loads),
        find_carried_sections(rewrite_map, non_alloc_source.elf),
    )
    new_index, non_alloc_index = (
        np.zeros(len(elf.sections), np.int64),
        np.zeros(len(non_alloc_source.elf.sections), np.int64),
    )
    new_index[list(allocated)] = 1 + np.arange(len(allocated))
    non_alloc_index[find_section_indices(rewrite_map, non_alloc_source)] = new_index[
        find_section_indices(rewrite_map, source)
    ]
    non_alloc_index[[0, *carried]] = [0, *range(1 + len(allocated), 1 + len(allocated) + len(carried))]
    if non_alloc_source.elf is elf:
        new_index = non_alloc_index
    carried_headers = [non_alloc_source.elf.sections[index] for index in carried]
    non_alloc = [
        NewSection(renumber_links(section, non_alloc_index), non_alloc_source.elf.get_contents(section))
        for section in carried_headers
    ]
    data = assemble_file(
        elf, loaded_size, [renumber_links(section, new_index) for section in allocated.values()], non_alloc + added
    )
    _fill_code_with_traps(data, loads, elf.format.header.itemsize)
    entry = rewrite_map.header.entry + int(
        rewrite_map.compute_shifts(rewrite_map.linked, layout)[rewrite_map.header.entry_target]
    )
    write_headers(elf, data, segments, entry)
    output = LaidOutFile(ElfFile(data), layout)
    copy_and_relocate(rewrite_map, source, output, non_alloc_source)
    edits.apply_edits(rewrite_map, output)
    tables.write_relr(rewrite_map, output)
    return output.elf


def _build_alloc_section_headers(
    rewrite_map: RewriteMap, source: LaidOutFile, layout: Layout, loads: list[Segment]
) -> dict[int, Section]:
    """Return the headers of the allocated sections in `layout`, in address order, keyed by their index in `source`."""
    starts, ends = layout.region_start.tolist(), layout.region_end.tolist()
    rows = zip(
        rewrite_map.sections,
        find_section_indices(rewrite_map, source).tolist(),
        compute_section_addresses(rewrite_map, layout),
        strict=True,
    )
    sections = {}
    for mapped, index, address in sorted(rows, key=lambda row: (starts[row[0].region], ends[row[0].region])):
        if index:
            section, region = source.elf.sections[index], rewrite_map.regions[mapped.region]
            load = next(load for load in reversed(loads) if load.address <= starts[mapped.region])
            offset = load.offset + (
                min(address - load.address, load.filesz) if region.is_nobits else address - load.address
            )
            is_resized = region.shuffle_mode in (ShuffleMode.SHUFFLED, ShuffleMode.RELR)
            size = ends[mapped.region] - starts[mapped.region] if is_resized else section.size
            sections[index] = section._replace(address=address, offset=offset, size=size)
    return sections


def _fill_code_with_traps(data: ByteArray, loads: list[Segment], header_size: int) -> None:
    for load in loads:
        if load.flags & c.PF_X:
            first = max(load.offset // c.PAGE * c.PAGE, header_size)
            copy_bytes(data[first : align_up(load.offset + load.filesz, c.PAGE)], _INT3)
