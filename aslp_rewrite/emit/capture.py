"""Captures the restore data of a prepared file.

Units, carried sections and the map can be copied back from a permuted file. The restore data has all other bytes:
headers, gaps, sections that outputs omit, and the few fields that a rewrite overwrites.
"""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile, Section
from aslp_rewrite.elf.notes import find_build_id_range, read_build_id
from aslp_rewrite.elf.sections import has_debug_info
from aslp_rewrite.elf.sframe import SFRAME_SECTION
from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.emit.edits import find_edited_ranges
from aslp_rewrite.emit.output import find_carried_sections
from aslp_rewrite.emit.unwind_indices import has_canonical_search_table, has_canonical_sframe
from aslp_rewrite.model.rewrite_map import RewriteMap
from aslp_rewrite.storage.digest import hash_buffers
from aslp_rewrite.storage.restore_data import RestoreSummary, SavedRanges
from aslp_rewrite.storage.section import StoredParts
from aslp_rewrite.util.arrays import Int64Array, copy_ranges, merge_overlapping, to_int64


def capture_restore_data(
    rewrite_map: RewriteMap, prepared: ElfFile, stored: StoredParts, keep_debug_info: bool
) -> bytes:
    """Return the packed restore data of the prepared file `prepared`, in the version of its map."""
    carried = [prepared.sections[index] for index in find_carried_sections(rewrite_map, prepared)]
    summary = RestoreSummary(
        build_id=read_build_id(prepared).hex(),
        size=len(prepared.data),
        is_complete=keep_debug_info or not has_debug_info(prepared),
        carried_hash=hash_buffers([prepared.get_contents(section) for section in carried]).hex(),
        map_offset=stored.map_offset,
    )
    starts, ends = (
        _find_ranges_to_save(rewrite_map, prepared, stored, carried)
        if summary.is_complete
        else (to_int64(), to_int64())
    )
    sizes = ends - starts
    contents = np.empty(int(sizes.sum()), np.uint8)
    copy_ranges(contents, np.cumsum(sizes) - sizes, prepared.data, starts, sizes)
    return stored.codec.pack_restore_data(summary, SavedRanges(starts, sizes, contents))


def _find_ranges_to_save(
    rewrite_map: RewriteMap, prepared: ElfFile, stored: StoredParts, carried: list[Section]
) -> tuple[Int64Array, Int64Array]:
    """Return the start and end offsets of the ranges of `prepared` that cannot be copied from a permuted file."""
    units = rewrite_map.units[rewrite_map.mark_copied_units()]
    # An empty section after an SHT_NOBITS one has an offset past the end of the file.
    offsets = prepared.to_file_offsets(units.start).clip(max=len(prepared.data))
    copied = [(stored.map_offset, len(stored.map)), *((section.offset, section.file_size) for section in carried)]
    start = np.append(offsets, [offset for offset, _ in copied])
    start, end = merge_overlapping(start, start + np.append(units.size, [size for _, size in copied]))
    overwritten_start, overwritten_end = _find_overwritten_ranges(rewrite_map, prepared, carried)
    start, end = (
        np.concatenate([[0], end, overwritten_start]),
        np.concatenate([start, [len(prepared.data)], overwritten_end]),
    )
    return merge_overlapping(start[end > start], end[end > start])


def _find_overwritten_ranges(
    rewrite_map: RewriteMap, prepared: ElfFile, carried: list[Section]
) -> tuple[Int64Array, Int64Array]:
    """Return the start and end offsets of the ranges of `prepared` that a rewrite changes irreversibly."""
    sections = [prepared.get_section_by_type(c.SHT_DYNAMIC)]
    if not has_canonical_search_table(prepared):
        sections.append(prepared.get_section_by_name(".eh_frame_hdr"))
    if not has_canonical_sframe(prepared):
        sections.append(prepared.get_section_by_name(SFRAME_SECTION))
    if table := prepared.get_section_by_type(c.SHT_SYMTAB):
        is_retained = np.array([section.is_alloc or section in carried for section in prepared.sections])
        section_indices = SymbolTable(prepared, table).section
        sections += [] if is_retained[section_indices[section_indices > 0]].all() else [table]
    build_id_range = find_build_id_range(prepared)
    ranges = [(0, prepared.headers_size), (build_id_range.start, build_id_range.stop)]
    ranges += [(section.offset, section.offset + section.size) for section in sections if section]
    ranges += _find_code_end_symbol_ranges(rewrite_map, prepared)
    starts, ends = to_int64(ranges).T
    edited_starts, edited_ends = find_edited_ranges(rewrite_map, prepared)
    return np.append(starts, edited_starts), np.append(ends, edited_ends)


def _find_code_end_symbol_ranges(rewrite_map: RewriteMap, prepared: ElfFile) -> list[tuple[int, int]]:
    """Return the file ranges of symbols such as etext, which outputs assign to the last code section."""
    addresses = {
        symbol.address for symbol in rewrite_map.boundary_symbols if symbol.target == rewrite_map.anchors.code_end
    }
    size = prepared.format.symbol.itemsize
    return [
        (table.offset + row * size, table.offset + (row + 1) * size)
        for address in addresses
        for table in prepared.sections
        if table.type in (c.SHT_SYMTAB, c.SHT_DYNSYM)
        for row in np.flatnonzero(prepared.read_table(table, prepared.format.symbol)["value"] == address).tolist()
    ]
