"""The source file that each static, and each address in code or data, can have come from.

STT_FILE symbols group the statics, but GNU ld does not list the files in link order. FDEs that share a CIE are in link
order, so they give the link order of each file that has a static function. Any other file is known only to lie in a
range of link orders.

A global that a linker or objcopy has made local follows the last STT_FILE of its object, which after `ld -r` is
another source file. Assemblers refer to a static by its section, so a local symbol that a relocation names is only a
possible static: a reference may mean it, but it is no evidence of a source file.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.analysis.references.tables import RelocatedFields
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import MAX_ADDRESS
from aslp_rewrite.elf.producers import is_gcc_the_only_compiler, is_linked_by_lld_or_mold
from aslp_rewrite.util.arrays import (
    BoolArray,
    Columns,
    Int64Array,
    find_floor_index,
    mark_run_starts,
    sort_unique,
    to_int64,
)

UNKNOWN = -1
_MIN_LINK_ORDER, _MAX_LINK_ORDER = -1, 1 << 40

# GNU ld lays .data.rel.ro out in two runs, so its order says nothing.
_SECTIONS_IN_LINK_ORDER = (".data", ".bss", ".rodata")
# This many files can be in link order by coincidence, even after --sort-section.
_MAX_COINCIDENTAL_FILE_COUNT = 10
_COMPILED_FILE = re.compile(r".*\.(c|i|cc|cp|cpp|cxx|c\+\+|ii|m|mm|d|ad[bs]|f|for|f\d\d)|<artificial>", re.IGNORECASE)


@dataclass(frozen=True)
class Statics(Columns):
    """Local symbols, in address order."""

    start: Int64Array
    end: Int64Array
    atom: Int64Array
    file: Int64Array  # the index among the STT_FILE symbols, or UNKNOWN
    is_cold_part: BoolArray

    def get_atom_range(self, atoms: slice) -> "Statics":
        return self[slice(*np.searchsorted(self.atom, [atoms.start, atoms.stop]))]


@dataclass(frozen=True)
class SourceFiles(Columns):
    """For each of some addresses: its file or UNKNOWN, and the range [low, high] of link orders that it can have."""

    file: Int64Array
    low: Int64Array
    high: Int64Array


class SectionStatics(NamedTuple):
    statics: Statics
    files: SourceFiles  # of each static
    is_in_link_order: bool  # as far as the statics show


class SourceFileIndex:
    def __init__(
        self,
        program: Program,
        symbol_targets: Int64Array,
        fields: RelocatedFields,
        callers: Int64Array,
        callees: Int64Array,
    ) -> None:
        """`symbol_targets` has the atom of each symbol, and `fields` name symbols in relocations.

        Each atom of `callers` reaches the paired one of `callees` without a relocation, so the two share a file.
        """
        self._program, atoms = program, program.atoms
        self._file_symbols = np.flatnonzero(program.symbols.type == c.STT_FILE)
        self.file_count = len(self._file_symbols)
        self._is_gcc_only = is_gcc_the_only_compiler(program.elf)
        self.statics, possible = _find_statics(program, symbol_targets, fields)
        possible = Statics.join([possible, _find_nameless_functions(program, symbol_targets, bool(len(self.statics)))])
        self._possible_statics = possible[np.argsort(possible.atom, kind="stable")]

        functions = self.statics[(atoms.kind[self.statics.atom] == SectionKind.CODE) & (self.statics.file != UNKNOWN)]
        # Each change of file among the static functions proves that an input section ends there.
        changes = np.flatnonzero(mark_run_starts(functions.file))[1:]
        self._before_boundary = functions.start[changes - 1]
        self._after_boundary = np.append(functions.start[changes], MAX_ADDRESS << 8)
        self._file_of_atom = _find_function_files(len(atoms), functions, callers, callees)
        fde_file = self._find_code_files(program.frames.fdes.start)
        self._link_order, self._fde_files = _derive_link_order(program.frames.fdes.cie, fde_file, self.file_count)

    def may_share_input_section(self, one: Int64Array, other: Int64Array) -> BoolArray:
        """Return a mask of the pairs of code addresses that no proven end of an input section separates."""
        first_boundary = np.searchsorted(self._before_boundary, np.minimum(one, other))
        mask: BoolArray = self._after_boundary[first_boundary] >= np.maximum(one, other)
        return mask

    def find_source_files(self, addresses: Int64Array) -> SourceFiles:
        program, statics = self._program, self.statics
        row = find_floor_index(statics.start, addresses)
        file = np.where(addresses < np.append(statics.end, 0)[row], np.append(statics.file, UNKNOWN)[row], UNKNOWN)
        sources = self._describe_files(np.where(file == UNKNOWN, self._find_code_files(addresses), file))
        fde = program.find_fde(addresses)
        low, high = (
            np.maximum(sources.low, self._fde_files.low[fde]),
            np.minimum(sources.high, self._fde_files.high[fde]),
        )
        section = program.atoms.section[program.atoms.find(addresses)]
        for index in sort_unique(section[program.plan.kind[section] == SectionKind.DATA]).tolist():
            rows, neighbours = np.flatnonzero((section == index) & (low != high)), self.get_section_statics(index)
            if neighbours.is_in_link_order and self._is_order_proven(neighbours.statics):
                preceding = find_floor_index(neighbours.statics.start, addresses[rows])
                low[rows] = np.append(neighbours.files.low, _MIN_LINK_ORDER)[preceding]
                high[rows] = np.append(neighbours.files.high, _MAX_LINK_ORDER)[preceding + 1]
        return SourceFiles(sources.file, low, high)

    def get_section_statics(self, section: int) -> SectionStatics:
        statics = self.statics.get_atom_range(self._program.atoms.get_section_slice(section))
        link_order, files = self._link_order[statics.file], statics.file[statics.file != UNKNOWN]
        is_ordered = self._program.elf.sections[section].name in _SECTIONS_IN_LINK_ORDER
        is_ordered &= bool((np.diff(link_order[link_order != UNKNOWN]) >= 0).all())
        is_ordered &= int(mark_run_starts(files).sum()) == len(sort_unique(files))
        if is_ordered:
            return SectionStatics(statics, SourceFiles(statics.file, *_infer_link_order_ranges(link_order)), True)
        return SectionStatics(statics, self._describe_files(statics.file), False)

    def get_proven_files(self, section: SectionStatics) -> SourceFiles:
        """Return `section.files`, less what was inferred from an order that may be a coincidence."""
        return section.files if self._is_order_proven(section.statics) else self._describe_files(section.statics.file)

    def get_possible_statics(self, section: int) -> tuple[Statics, SourceFiles]:
        """Return the functions and objects of `section` that may be statics or globals, and their listed files."""
        statics = self._possible_statics.get_atom_range(self._program.atoms.get_section_slice(section))
        return statics, self._describe_files(statics.file)

    def find_static_function_span(self, addresses: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Return the lowest and the highest static function that can share an input section with each address."""
        functions = Statics.join([self.statics, self._possible_statics])
        functions = functions[(self._program.atoms.kind[functions.atom] == SectionKind.CODE) & ~functions.is_cold_part]
        functions = functions[np.argsort(functions.start, kind="stable")]
        run_first = np.flatnonzero(mark_run_starts(functions.file))
        run_start, run_file = functions.start[run_first], functions.file[run_first]
        run_end = np.maximum.reduceat(functions.start, run_first) if len(functions) else run_start
        file, preceding = self._find_code_files(addresses), find_floor_index(run_start, addresses)
        lowest, highest = addresses.copy(), addresses.copy()
        for run in (preceding, preceding + 1):
            rows = np.flatnonzero((run >= 0) & (run < len(run_first)))
            files = np.stack([file[rows], run_file[run[rows]]])
            is_same_file = (files[0] == files[1]) | (files == UNKNOWN).any(axis=0)
            nearest = addresses[rows].clip(run_start[run[rows]], run_end[run[rows]])
            rows = rows[is_same_file & self.may_share_input_section(addresses[rows], nearest)]
            lowest[rows] = np.minimum(lowest[rows], run_start[run[rows]])
            highest[rows] = np.maximum(highest[rows], run_end[run[rows]])
        return lowest, highest

    def is_compiled_by_gcc(self, addresses: Int64Array, sources: SourceFiles) -> BoolArray:
        """Return a mask of the `addresses` that GCC is known to have emitted. `sources` describes their files.

        .comment says nothing of assembly, so the file must also be known and be a compiler's input. Code must have an
        FDE, which rules out most top-level `asm`; only GCC's own crtstuff.c is compiled without.
        """
        program = self._program
        if not self._is_gcc_only or not len(addresses):
            return np.zeros(len(addresses), bool)
        file_in_order = np.full(self.file_count + 1, UNKNOWN)
        ordered = np.flatnonzero(self._link_order != UNKNOWN)
        file_in_order[self._link_order[ordered]] = ordered
        inferred = file_in_order[np.where(sources.low == sources.high, sources.low, UNKNOWN)]
        file = np.where(sources.file == UNKNOWN, inferred, sources.file)
        files = sort_unique(file)
        names = ["" if i == UNKNOWN else program.symbols.get_name(int(self._file_symbols[i])) for i in files.tolist()]
        properties = np.array([(bool(_COMPILED_FILE.fullmatch(name)), name == "crtstuff.c") for name in names])
        is_compiled, is_startup_file = properties[np.searchsorted(files, file)].T
        has_fde = (program.find_fde(addresses) >= 0) | ~program.code.contains(addresses)
        mask: BoolArray = is_compiled & (has_fde | is_startup_file)
        return mask

    def _find_code_files(self, addresses: Int64Array) -> Int64Array:
        atoms = self._program.atoms
        atom = atoms.find(addresses)
        is_in_function = (addresses >= atoms.start[atom]) & (addresses < atoms.body_end[atom])
        return np.where(is_in_function, self._file_of_atom[atom], UNKNOWN)

    def _is_order_proven(self, statics: Statics) -> bool:
        return len(sort_unique(self._link_order[statics.file])) > _MAX_COINCIDENTAL_FILE_COUNT

    def _describe_files(self, files: Int64Array) -> SourceFiles:
        return SourceFiles(files, *_to_ranges(self._link_order[files]))


def _to_ranges(link_order: Int64Array) -> tuple[Int64Array, Int64Array]:
    is_known = link_order != UNKNOWN
    return np.where(is_known, link_order, _MIN_LINK_ORDER), np.where(is_known, link_order, _MAX_LINK_ORDER)


def _infer_link_order_ranges(link_order: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Bound each unknown `link_order` by the nearest known ones, if those show that the rows are in link order."""
    low, high = _to_ranges(link_order)
    if (np.diff(link_order[link_order != UNKNOWN]) < 0).any():
        return low, high
    return np.maximum.accumulate(low), np.minimum.accumulate(high[::-1])[::-1]


def _find_function_files(atom_count: int, functions: Statics, callers: Int64Array, callees: Int64Array) -> Int64Array:
    """Return the file of each atom that is one of the static `functions`, or was assembled with one."""
    file = np.full(atom_count, UNKNOWN)
    file[functions.atom] = functions.file
    # Code folding and local aliases can give one function symbols from several files.
    file[functions.atom[file[functions.atom] != functions.file]] = UNKNOWN
    for known, unknown in ((callees, callers), (callers, callees)):
        is_inferred = (file[known] != UNKNOWN) & (file[unknown] == UNKNOWN)
        file[unknown[is_inferred]] = file[known[is_inferred]]
    return file


def _derive_link_order(fde_cie: Int64Array, fde_file: Int64Array, file_count: int) -> tuple[Int64Array, SourceFiles]:
    """Return the link order of each file and the source file of each FDE. Both end with a row for UNKNOWN."""
    link_order = np.full(file_count + 1, UNKNOWN)
    low, high = _to_ranges(np.full(len(fde_file) + 1, UNKNOWN))
    if len(fde_file):
        cie = np.searchsorted(sort_unique(fde_cie), fde_cie)
        files = fde_file[(cie == np.bincount(cie).argmax()) & (fde_file != UNKNOWN)]
        files = files[mark_run_starts(files)]
        # A file whose FDEs are not consecutive has no single link order.
        files = files[np.bincount(files, minlength=1)[files] == 1]
        link_order[files] = np.arange(len(files))
        order = np.argsort(cie, kind="stable")
        for rows in np.split(order, np.flatnonzero(mark_run_starts(cie[order]))[1:]):
            low[rows], high[rows] = _infer_link_order_ranges(link_order[fde_file[rows]])
    return link_order, SourceFiles(np.append(fde_file, UNKNOWN), low, high)


def _find_nameless_functions(program: Program, symbol_targets: Int64Array, has_statics: bool) -> Statics:
    """Return the statics whose symbols were stripped: code that only an FDE shows, or without `has_statics` any."""
    atoms = program.atoms
    is_nameless = np.append((atoms.has_body | (not has_statics)) & (atoms.kind == SectionKind.CODE), False)
    is_nameless[symbol_targets[program.symbols.is_function].clip(max=len(atoms))] = False
    atom = np.flatnonzero(is_nameless)
    return Statics(
        atoms.start[atom], atoms.body_end[atom], atom, np.full(len(atom), UNKNOWN), np.zeros(len(atom), bool)
    )


def _find_statics(program: Program, symbol_targets: Int64Array, fields: RelocatedFields) -> tuple[Statics, Statics]:
    """Return the certain and the possible statics."""
    symbols = program.symbols
    is_named = np.zeros(len(symbols), bool)
    is_named[fields.symbol.clip(0)] = True
    file_symbols = np.flatnonzero(symbols.type == c.STT_FILE)
    file = to_int64(np.cumsum(symbols.type == c.STT_FILE) - 1)
    is_static = symbols.is_local & (symbol_targets < len(program.atoms)) & (symbols.section > 0)
    is_static &= (symbols.type != c.STT_SECTION) & ~symbols.has_prefix(".L")
    # GNU ld and gold list the globals that they made local after the last file's own symbols.
    is_in_last_file = (file == len(file_symbols) - 1) & (not is_linked_by_lld_or_mold(program.elf))
    is_last_file_nameless = bool(len(file_symbols)) and not symbols.get_name(int(file_symbols[-1]))
    is_static &= ~(is_named & is_in_last_file & is_last_file_nameless)
    # Only a global has a visibility, or is the entry point.
    is_static &= (symbols.rows["other"] & 3 == c.STV_DEFAULT) & (symbols.value != program.elf.header["entry"])
    rows = np.flatnonzero(is_static)
    rows = rows[np.lexsort((symbols.size[rows], symbols.value[rows], symbol_targets[rows]))]
    start, file = symbols.value[rows], np.where(is_in_last_file, UNKNOWN, file)[rows]
    statics = Statics(start, start + symbols.size[rows], symbol_targets[rows], file, program.is_cold_part[rows])
    return statics[~is_named[rows]], statics[is_named[rows]]
