"""Splits sections into atoms: the smallest pieces that symbols and unwind entries allow to move independently."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.partition.padding import may_be_prefix
from aslp_rewrite.analysis.partition.sections import SectionKind, SectionPlan
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.eh_frame import Fdes
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.model.rewrite_map import Anchors, ShuffleMode
from aslp_rewrite.util.arrays import (
    BoolArray,
    Columns,
    Int64Array,
    find_floor_index,
    merge_overlapping,
    sort_unique,
    to_int64,
)
from aslp_rewrite.x86.relaxations import is_padding


class SymbolExtents(NamedTuple):
    """The functions or objects of one section, sorted and disjoint."""

    start: Int64Array
    end: Int64Array
    labels: Int64Array  # in code, the sorted values of the symbols that are not functions


@dataclass(frozen=True)
class AtomTable(Columns):
    start: Int64Array
    body_end: Int64Array  # where its function or object ends, or its start if it has none
    end: Int64Array
    section: Int64Array


class Atoms:
    """All atoms of a file, in address order."""

    def __init__(self, plan: SectionPlan, section_atoms: dict[int, AtomTable]) -> None:
        """`section_atoms` has the atoms of each section that is split, by section index."""
        tables, count = [], 0
        self._first, self._last = np.zeros(len(plan.kind), np.int64), np.zeros(len(plan.kind), np.int64)
        self.region_first: list[int] = []
        for region, members in zip(plan.regions, plan.members, strict=True):
            self.region_first.append(count)
            if region.shuffle_mode in (ShuffleMode.WHOLE, ShuffleMode.RELR):
                table = _make_whole_atoms(
                    to_int64([region.start]), to_int64([region.end]), to_int64(members[:1] or [0])
                )
                self._first[members] = self._last[members] = count
            else:
                whole = to_int64([index for index in members if index not in section_atoms])
                split = [section_atoms[index] for index in members if index in section_atoms]
                table = AtomTable.join([_make_whole_atoms(plan.start[whole], plan.end[whole], whole), *split])
                table = table[np.lexsort((table.section, table.end, table.start))]
                rows = count + np.arange(len(table))
                self._last[table.section], self._first[table.section[::-1]] = rows, rows[::-1]
            tables.append(table)
            count += len(table)
        joined = AtomTable.join(tables)
        self.start, self.body_end, self.end, self.section = joined.start, joined.body_end, joined.end, joined.section
        self.region = find_floor_index(to_int64(self.region_first), np.arange(count))
        self.kind = plan.kind[self.section]
        self.has_body: BoolArray = self.body_end > self.start
        self.anchors = Anchors(count, len(plan.regions))

    def __len__(self) -> int:
        return len(self.start)

    def find(self, addresses: Int64Array) -> Int64Array:
        """Return the last atom that starts at or before each address, which it need not contain."""
        return find_floor_index(self.start, addresses).clip(0)

    def find_nearest_in_section(self, sections: Int64Array, addresses: Int64Array) -> Int64Array:
        return self.find(addresses).clip(self._first[sections], self._last[sections])

    def has_several_atoms(self, sections: Int64Array) -> BoolArray:
        mask: BoolArray = self._first[sections] != self._last[sections]
        return mask

    def get_section_slice(self, section: int) -> slice:
        return slice(int(self._first[section]), int(self._last[section]) + 1)


def _make_whole_atoms(start: Int64Array, end: Int64Array, section: Int64Array) -> AtomTable:
    return AtomTable(start, end, end, section)


def split_at_addresses(starts: Int64Array, end: int, section: int) -> AtomTable:
    return _make_whole_atoms(starts, np.append(starts[1:], end), np.full(len(starts), section))


def find_symbol_extents(elf: ElfFile, plan: SectionPlan, symbols: SymbolTable, fdes: Fdes) -> dict[int, SymbolExtents]:
    """Return the extents in each section of code, and in each data section that is split, by section index."""
    rows = np.flatnonzero((symbols.section > 0) & (symbols.type != c.STT_SECTION) & ~symbols.has_prefix(".L"))
    rows = rows[np.argsort(symbols.section[rows], kind="stable")]
    section_indices, is_function, fdes = symbols.section[rows], symbols.is_function, fdes[np.argsort(fdes.start)]
    extents = {}
    for index, section in enumerate(elf.sections):
        if plan.kind[index] != SectionKind.DATA and not (
            section.is_alloc and section.is_executable and section.file_size
        ):
            continue
        members = rows[slice(*np.searchsorted(section_indices, [index, index + 1]))]
        members = members[(symbols.value[members] >= section.address) & (symbols.value[members] < section.end)]
        start, labels = symbols.value[members], to_int64()
        end = start + symbols.size[members].clip(0, section.size)
        if section.is_executable:
            frames = fdes[slice(*np.searchsorted(fdes.start, [section.address, section.end]))]
            labels = np.sort(start[~is_function[members]])
            start, end = (
                np.append(start[is_function[members]], frames.start),
                np.append(end[is_function[members]], frames.end),
            )
        has_size = end > start
        sized = SymbolExtents(*merge_overlapping(start[has_size], np.minimum(end[has_size], section.end)), labels)
        extents[index] = (
            _add_unsized_functions(sized, start[~has_size], section.end) if section.is_executable else sized
        )
    return extents


def _add_unsized_functions(sized: SymbolExtents, entries: Int64Array, section_end: int) -> SymbolExtents:
    """Return `sized` with the functions at `entries`, which lack .size and so extend to the next function."""
    entries = sort_unique(entries)
    entries = entries[entries >= np.append(sized.end, 0)[find_floor_index(sized.start, entries)]]
    starts = np.sort(np.concatenate([sized.start, entries, [section_end]]))
    ends = starts[find_floor_index(starts, entries) + 1]
    return SymbolExtents(*merge_overlapping(np.append(sized.start, entries), np.append(sized.end, ends)), sized.labels)


def split_section(elf: ElfFile, index: int, extents: SymbolExtents) -> AtomTable:
    """An atom keeps its bytes up to the next. In code, all but functions and alignment padding is an atom too."""
    section = elf.sections[index]
    gap_start, gap_end = np.append(section.address, extents.end), np.append(extents.start, section.end)
    is_atom = np.zeros(len(gap_start), bool)
    if section.is_executable:
        gaps = np.flatnonzero(gap_end > gap_start)
        code, is_fill = elf.get_contents(section).tobytes(), cache(lambda gap: is_padding(gap, elf.word_size))
        offsets = (np.stack([gap_start[gaps], gap_end[gaps]], axis=1) - section.address).tolist()
        is_atom[gaps] = [not is_fill(code[start:end]) for start, end in offsets]
        is_atom |= np.searchsorted(extents.labels, gap_end) > np.searchsorted(extents.labels, gap_start)
        before_function = gaps[gaps < len(extents.start)]
        if len(before_function):
            is_atom[before_function] |= may_be_prefix(
                elf, gap_start[before_function], gap_end[before_function], section.align
            )
    is_atom[0] = gap_end[0] > gap_start[0]
    start = np.append(extents.start, gap_start[is_atom])
    order = np.argsort(start)
    start, body_end = start[order], np.append(extents.end, gap_start[is_atom])[order]
    return AtomTable(start, body_end, np.append(start[1:], section.end), np.full(len(start), index))
