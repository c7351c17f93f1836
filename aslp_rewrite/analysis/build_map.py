"""Joins linked atoms into units, and turns the references between atoms into the map's fixups."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.constraints.adjacency import AtomLinks
from aslp_rewrite.analysis.constraints.segments import compute_overreach
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind, SectionPlan
from aslp_rewrite.analysis.references.dynamic_relocations import read_relr_addresses
from aslp_rewrite.analysis.references.non_alloc_sections import find_probes, find_stale_sections
from aslp_rewrite.analysis.references.symbol_targets import SymbolTargets
from aslp_rewrite.analysis.references.tables import ResolvedReferences
from aslp_rewrite.edits.thunks import Thunks, build_thunk_edits
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.dynamic import is_library
from aslp_rewrite.elf.file import ElfFile, Segment
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model import rewrite_map as m
from aslp_rewrite.util.arrays import BoolArray, Int64Array, to_int64
from aslp_rewrite.x86.assemble import assemble_near_jump

_FIXUPS_PER_CHUNK = 1 << 16
_NO_FIXUP = 0xFF


class MapInputs(NamedTuple):
    """The results of the analysis, in terms of atoms."""

    links: AtomLinks
    alignments: Int64Array
    is_pinned_slot: BoolArray
    segment_constraint: m.SegmentConstraint
    references: ResolvedReferences  # in address order
    got_anchor: int
    symbol_tables: list[SymbolTargets]
    thunks: Thunks


class Analysis(NamedTuple):
    rewrite_map: m.RewriteMap
    merged: list[list[int]]  # for each of the map's sections, the indices of the file's sections that it holds


def build_map(program: Program, inputs: MapInputs) -> Analysis:
    elf, atoms, thunks = program.elf, program.atoms, inputs.thunks
    builder = UnitBuilder(program, inputs.links)
    target_of, probes = builder.target_of, find_probes(program)
    units = builder.build_units(inputs.alignments, inputs.is_pinned_slot)
    entry = to_int64([elf.header["entry"]])
    entry_atom = atoms.find(entry)[0] if program.get_section_kind(entry)[0] else atoms.anchors.absolute
    header = m.MapHeader(
        elf.word_size,
        elf.type == c.ET_EXEC,
        is_library(elf),
        inputs.segment_constraint,
        int(entry[0]),
        int(target_of[entry_atom]),
        int(target_of[inputs.got_anchor]),
        *compute_overreach(program, inputs.references),
    )
    sections, merged = _merge_sections(elf, program.plan)
    thunks = replace(thunks, unit=target_of[thunks.unit], target=target_of[thunks.target])
    rewrite_map = m.RewriteMap(
        header,
        [_to_mapped_segment(segment) for segment in elf.segments],
        [_find_segment_region(program, segment) for segment in elf.segments],
        builder.build_regions(units),
        sections,
        sorted({symbol for table in inputs.symbol_tables for symbol in builder.find_boundary_symbols(table)}),
        find_stale_sections(program),
        units,
        build_thunk_edits(thunks, assemble_near_jump(elf.word_size) if len(thunks) else b"", units.start),
        m.Probes(probes.offset, target_of[probes.target]),
        read_relr_addresses(elf),
        builder.build_fixups(inputs.references, inputs.got_anchor),
    )
    return Analysis(rewrite_map, merged)


class UnitBuilder:
    """A unit starts at each atom that starts a region or has no link to the preceding atom."""

    def __init__(self, program: Program, links: AtomLinks) -> None:
        self._program, self._links = program, links
        starts_unit = links.to_previous == 0
        starts_unit[program.atoms.region_first] = True
        self._first_atom = np.flatnonzero(starts_unit)
        anchor_count = program.atoms.anchors.absolute + 1 - len(starts_unit)
        anchors = len(self._first_atom) + np.arange(anchor_count)
        self.target_of: Int64Array = np.append(np.cumsum(starts_unit) - 1, anchors)
        """The map's target for each atom, followed by that for each anchor."""

    def build_units(self, alignments: Int64Array, is_pinned_slot: BoolArray) -> m.Units:
        """`alignments` and `is_pinned_slot` are by atom."""
        atoms, first, to_previous = self._program.atoms, self._first_atom, self._links.to_previous
        start, end = atoms.start[first], atoms.end[np.append(first[1:], len(atoms)) - 1]
        members = np.add.reduceat(to_int64(atoms.has_body & (atoms.end > atoms.start)), first)
        is_linked_slot = (atoms.kind >= SectionKind.PLT) & (to_previous != 0)
        pins = self._links.pins | (is_pinned_slot | is_linked_slot) * np.uint8(m.Pin.SLOT)
        linked_across_regions = first[to_previous[first] != 0]
        pins[linked_across_regions] |= np.uint8(m.Pin.FIRST | m.Pin.ADJACENT)
        pins[linked_across_regions - 1] |= np.uint8(m.Pin.LAST)
        pinned, reasons = (to_int64(np.bitwise_or.reduceat(bits, first)) for bits in (pins, to_previous))
        return m.Units(start, end - start, np.maximum.reduceat(alignments, first), pinned, members, reasons)

    def build_regions(self, units: m.Units) -> list[m.Region]:
        """Regions that stay adjacent share the largest alignment of any of their `units`."""
        atoms, regions = self._program.atoms, self._program.plan.regions
        edges = np.searchsorted(self._first_atom, [*atoms.region_first, len(atoms)])
        alignments = np.maximum(np.maximum.reduceat(units.align, edges[:-1]), [region.align for region in regions])
        starts_chain = units.pins[edges[:-1]] & m.Pin.ADJACENT == 0
        alignments = np.maximum.reduceat(alignments, np.flatnonzero(starts_chain))[np.cumsum(starts_chain) - 1]
        rows = zip(regions, alignments.tolist(), edges.tolist(), edges[1:].tolist(), strict=False)
        return [region._replace(align=align, first_unit=first, stop_unit=stop) for region, align, first, stop in rows]

    def build_fixups(self, references: ResolvedReferences, got_anchor: int) -> list[Callable[[], m.Fixups]]:
        """Return the chunks of fixups for the sorted `references`. One whose two ends move together needs none."""
        atoms, addresses = self._program.atoms, references.field_address
        counts = np.diff(np.searchsorted(addresses, atoms.start), append=len(references))
        containing_unit = np.repeat(self.target_of[: len(atoms)], counts)
        if len(containing_unit) != len(references):
            raise DamagedError(f"a relocation has r_offset={addresses[0]:#x}, below the first section")
        target = self.target_of[references.target_atom]
        bases = [self.target_of[atoms.anchors.absolute], containing_unit, self.target_of[got_anchor]]
        group = references.kind * np.uint8(len(m.FixupBase)) + references.base
        group[target == np.choose(references.base, bases)] = _NO_FIXUP
        chunks: list[Callable[[], m.Fixups]] = []
        for code in np.flatnonzero(np.bincount(group)[:_NO_FIXUP]).tolist():
            rows = np.flatnonzero(group == code)
            kind, base = m.FixupKind(code // len(m.FixupBase)), m.FixupBase(code % len(m.FixupBase))
            for start in range(0, len(rows), _FIXUPS_PER_CHUNK):
                chunk = rows[start : start + _FIXUPS_PER_CHUNK]
                chunks.append(partial(m.Fixups, kind, base, addresses[chunk], target[chunk]))
        return chunks

    def find_boundary_symbols(self, table: SymbolTargets) -> list[m.BoundarySymbol]:
        """Return the symbols of `table` for which a look-up by section and address would give the wrong target."""
        plan, atoms, symbols = self._program.plan, self._program.atoms, table.symbols
        is_alloc = (plan.kind[symbols.section.clip(0)] != SectionKind.NON_ALLOC) & (symbols.type != c.STT_TLS)
        has_target = table.target_atom != atoms.anchors.absolute
        rows = np.flatnonzero((has_target | is_alloc) & (symbols.type != c.STT_SECTION))
        atom, value = table.target_atom[rows].clip(max=len(atoms) - 1), symbols.value[rows]
        stated_region = plan.region[symbols.section[rows].clip(0)]
        is_whole = np.array([*(region.shuffle_mode == m.ShuffleMode.WHOLE for region in plan.regions), False])[
            stated_region
        ]
        is_inside = (value >= atoms.start[atom]) & (value < atoms.end[atom])
        is_found = np.where(is_whole, stated_region == atoms.region[atom], is_inside)
        return [
            m.BoundarySymbol(
                symbols.get_name(row), int(symbols.value[row]), int(self.target_of[table.target_atom[row]])
            )
            for row in rows[~is_found | (table.target_atom[rows] >= len(atoms))].tolist()
        ]


def _to_mapped_segment(segment: Segment) -> Segment:
    """A map holds no file offsets. The empty PT_LOAD of a library without code has no address to follow."""
    is_empty_load = segment.type == c.PT_LOAD and not segment.memsz
    return Segment(c.PT_NULL, 0, 0, 0, 0, 0, 0) if is_empty_load else segment._replace(offset=0)


def _find_segment_region(program: Program, segment: Segment) -> int:
    """Return the index of the region whose start `segment` follows, or -1 if it follows none."""
    if segment.type in (c.PT_LOAD, c.PT_NULL, c.PT_GNU_STACK) or not segment.memsz:
        return -1
    if segment.type == c.PT_TLS:
        sections = enumerate(program.elf.sections)
        regions = [int(program.plan.region[index]) for index, s in sections if s.flags & c.SHF_TLS and s.is_alloc]
    elif segment.type == c.PT_GNU_RELRO:
        regions = [index for index, r in enumerate(program.plan.regions) if segment.address <= r.start < segment.end]
    else:
        addresses = to_int64([segment.address])
        atom = program.atoms.find(addresses)
        regions = program.atoms.region[atom[addresses < program.atoms.end[atom]]].tolist()
    if not regions:
        raise DamagedError(f"the segment of type {segment.type:#x} at p_vaddr={segment.address:#x} holds no section")
    return regions[0]


def _merge_sections(elf: ElfFile, plan: SectionPlan) -> tuple[list[m.MappedSection], list[list[int]]]:
    """Return the map's sections and `Analysis.merged`. A shuffled region becomes one section: its units interleave."""
    sections, merged = [], []
    for region_index, (region, members) in enumerate(zip(plan.regions, plan.members, strict=True)):
        if region.shuffle_mode == m.ShuffleMode.SHUFFLED:
            # An empty section outside every segment keeps its own address, which its region does not have.
            address = region.start if len(members) > 1 else elf.sections[members[0]].address
            sections.append(m.MappedSection(region.name, address, region_index))
            merged.append(members)
        else:
            headers = (elf.sections[index] for index in members)
            sections += [m.MappedSection(header.name, header.address, region_index) for header in headers]
            merged += [[index] for index in members]
    return sections, merged
