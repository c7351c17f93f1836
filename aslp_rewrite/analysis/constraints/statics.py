"""The objects that a reference may mean when its relocation names only a section.

Such a reference may point before, past or far from the static that it means. So it links every static that its source
file can have put in that section, and whatever contains its target address.
"""

from dataclasses import replace

import numpy as np

from aslp_rewrite.analysis.partition.padding import exceeds_alignment
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.source_files import UNKNOWN, SourceFileIndex, SourceFiles, Statics
from aslp_rewrite.analysis.references.tables import TargetRange
from aslp_rewrite.util.arrays import BoolArray, Int64Array, expand_ranges

# The first and the last atom for each reference. An empty span has the two values below.
_Spans = tuple[Int64Array, Int64Array]
_NO_FIRST, _NO_LAST = 1 << 40, -1
_MAX_ELEMENT_SIZE = 16


class StaticCandidates:
    """The candidates in one section."""

    def __init__(self, program: Program, source_files: SourceFileIndex, section: int, targets: Int64Array) -> None:
        """`targets` has the target address of every reference that names `section`."""
        self._program, self._source_files, self._section = program, source_files, section
        self._atoms = atoms = program.atoms.get_section_slice(section)
        self._statics = source_files.get_section_statics(section)
        self._is_static = np.zeros(atoms.stop - atoms.start, bool)
        self._is_static[self._statics.statics.atom - atoms.start] = True
        self._has_nameless_tail = np.zeros(atoms.stop - atoms.start, bool)
        if program.plan.kind[section] == SectionKind.DATA:
            self._has_nameless_tail = _find_nameless_tails(program, section, targets)

    def find_spans(self, field_addresses: Int64Array, targets: TargetRange) -> _Spans:
        """Return the span of all atoms that each field at `field_addresses` can mean."""
        index = self._source_files
        sources = index.find_source_files(field_addresses)
        is_gcc = index.is_compiled_by_gcc(field_addresses, sources)
        nameless = self._find_contributed_spans(sources, self._has_nameless_tail)
        # clang and assembly reach globals through aliases that leave no symbol.
        with_globals = self._find_contributed_spans(sources, self._has_nameless_tail | ~self._is_static)
        contributed = np.where(is_gcc, nameless[0], with_globals[0]), np.where(is_gcc, nameless[1], with_globals[1])
        first, last = _merge_spans([*self._find_static_spans(sources), contributed, self._find_target_spans(targets)])
        is_unexplained = (first > last) | (not len(index.statics) or not index.file_count)
        first[is_unexplained], last[is_unexplained] = self._atoms.start, self._atoms.stop - 1
        return first, last

    def find_static_function_spans(self, field_addresses: Int64Array, target_atom: Int64Array) -> _Spans:
        """Return the span of each `target_atom` and the static functions of the file that holds the paired field."""
        spans = self._find_static_spans(self._source_files.find_source_files(field_addresses))
        return _merge_spans([*spans, (target_atom, target_atom)])

    def _find_static_spans(self, sources: SourceFiles) -> list[_Spans]:
        """Return the spans of the certain and of the possible statics. Nothing takes the address of a cold part."""
        certain = self._statics.statics, self._source_files.get_proven_files(self._statics)
        return [
            self._find_file_spans(sources, statics[~statics.is_cold_part], files[~statics.is_cold_part])
            for statics, files in (certain, self._source_files.get_possible_statics(self._section))
        ]

    def _find_file_spans(self, sources: SourceFiles, statics: Statics, files: SourceFiles) -> _Spans:
        """Return the span of the `statics`, whose files are `files`, that can share a file with each of `sources`."""
        first_of_file, last_of_file = _find_file_extents(statics, self._source_files.file_count)
        # For a referrer of unknown file: the statics whose range of link orders overlaps its own.
        by_high, by_low = np.argsort(files.high), np.argsort(files.low)
        first_from = np.minimum.accumulate(np.append(statics.atom[by_high], _NO_FIRST)[::-1])[::-1]
        last_until = np.maximum.accumulate(np.append(_NO_LAST, statics.atom[by_low]))
        first = first_from[np.searchsorted(files.high[by_high], sources.low)]
        last = last_until[np.searchsorted(files.low[by_low], sources.high, side="right")]
        is_known, is_empty = sources.file != UNKNOWN, first > last
        first, last = np.where(is_empty, _NO_FIRST, first), np.where(is_empty, _NO_LAST, last)
        return np.where(is_known, first_of_file[sources.file], first), np.where(
            is_known, last_of_file[sources.file], last
        )

    def _find_contributed_spans(self, sources: SourceFiles, is_candidate: BoolArray) -> _Spans:
        """Return the span of the atoms that `is_candidate` masks, between the statics of the neighbouring files."""
        (statics, files, is_in_link_order), atoms = self._statics, self._atoms
        first, last = np.full(len(sources), atoms.start), np.full(len(sources), atoms.stop - 1)
        if is_in_link_order and len(statics):
            before = np.searchsorted(files.high, sources.low) - 1
            after = np.searchsorted(files.low, sources.high, side="right")
            extents = _find_file_extents(replace(statics, atom=np.arange(len(statics))), self._source_files.file_count)
            first_row, last_row = (rows[sources.file] for rows in extents)
            has_statics = (sources.file != UNKNOWN) & (last_row != _NO_LAST)
            before, after = np.where(has_statics, first_row - 1, before), np.where(has_statics, last_row + 1, after)
            first, last = np.append(statics.atom, atoms.start)[before], np.append(statics.atom, atoms.stop)[after] - 1
        candidates = atoms.start + np.flatnonzero(is_candidate)
        low, high = np.searchsorted(candidates, first), np.searchsorted(candidates, last, side="right") - 1
        candidates = np.append(candidates, 0)
        return np.where(low <= high, candidates[low], _NO_FIRST), np.where(low <= high, candidates[high], _NO_LAST)

    def _find_target_spans(self, targets: TargetRange) -> _Spans:
        """Return the span of the atoms that contain `targets`, with a neighbour that a pointer there can mean."""
        atoms, rows, lowest, highest = self._program.atoms, self._atoms, targets.lowest, targets.highest
        section = np.full(len(lowest), self._section)
        first, last = atoms.find_nearest_in_section(section, lowest), atoms.find_nearest_in_section(section, highest)
        # A pointer to an atom's start may be the end pointer of a global or of nameless data before it.
        previous = np.maximum(first - 1, rows.start)
        may_be_end = ~self._is_static[previous - rows.start] & (atoms.body_end[previous] == lowest)
        may_be_end |= self._has_nameless_tail[previous - rows.start]
        first = np.where((lowest == atoms.start[first]) & may_be_end, previous, first)
        # `array - 1` points just before `array`, whose source file may be listed wrongly after `ld -r`.
        is_near_next = (highest > atoms.start[last]) & (atoms.end[last] - highest <= _MAX_ELEMENT_SIZE)
        last = np.minimum(last + is_near_next, rows.stop - 1)
        is_inside = (highest >= atoms.start[rows.start]) & (lowest <= atoms.end[rows.stop - 1])
        return np.where(is_inside, first, _NO_FIRST), np.where(is_inside, last, _NO_LAST)


def _merge_spans(spans: list[_Spans]) -> _Spans:
    return np.minimum.reduce([span[0] for span in spans]), np.maximum.reduce([span[1] for span in spans])


def _find_file_extents(statics: Statics, file_count: int) -> _Spans:
    """Return the span of the sorted `statics` of each file, and last that of the statics whose file is unknown."""
    first, last = np.full(file_count + 1, _NO_FIRST), np.full(file_count + 1, _NO_LAST)
    last[statics.file], first[statics.file[::-1]] = statics.atom, statics.atom[::-1]
    return first, last


def _find_nameless_tails(program: Program, section: int, targets: Int64Array) -> BoolArray:
    """Return a mask of the atoms of `section` whose bytes after the object can be more than alignment padding."""
    atoms, header = program.atoms, program.elf.sections[section]
    rows = atoms.get_section_slice(section)
    tail, end = atoms.body_end[rows], atoms.end[rows]
    has_tail: BoolArray = exceeds_alignment(tail, end, header.align) | ~atoms.has_body[rows]
    atom = atoms.find_nearest_in_section(np.full(len(targets), section), targets) - rows.start
    has_tail[atom[(targets > tail[atom]) & (targets < end[atom])]] = True
    if header.file_size:
        short = np.flatnonzero(~has_tail)
        addresses, origin = expand_ranges(tail[short], end[short])
        has_tail[short[origin[program.elf.read(addresses, "u1") != 0]]] = True
    return has_tail
