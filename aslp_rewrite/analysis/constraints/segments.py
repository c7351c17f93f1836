"""Finds how freely the segments of a file may move."""

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.references.linker_symbols import CODE_END, DATA_END, FILE_START, is_bound
from aslp_rewrite.analysis.references.symbol_targets import SymbolTargets
from aslp_rewrite.analysis.references.tables import RelocatedFields, ResolvedReferences
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.dynamic import is_library
from aslp_rewrite.model.rewrite_map import FixupBase, FixupKind, SegmentConstraint
from aslp_rewrite.util.arrays import BoolArray, Int64Array, expand_ranges, find_floor_index, merge_overlapping, to_int64
from aslp_rewrite.x86.instruction_info import InstructionKind

# Where GNU ld, gold, lld and mold start a fixed-address file. Any other start was requested.
_DEFAULT_STARTS = (0x200000, 0x400000, 0x8048000)
# These runtimes lay shadow memory or a histogram over the file's address range.
_RANGE_BOUND_RUNTIMES = (
    *("__asan_init", "__tsan_init", "__msan_init", "__hwasan_init", "__lsan_init", "__memprof_init", "__dfsan_init"),
    *("__monstartup", "monstartup"),
)
_LIBC_PREFIXES = ("_dl_", "__libc_", "__minimal_malloc")
_MMAP_NAMES = ("mmap", "mmap64")
_MOV_TO_ECX, _MAP_32BIT, _MAX_ARGUMENT_DISTANCE = 0xB9, 0x40, 96


def find_segment_constraint(
    program: Program, fields: RelocatedFields, symbol_tables: list[SymbolTargets]
) -> SegmentConstraint:
    """`fields` show which symbols the program uses. `symbol_tables` has .symtab, followed by .dynsym."""
    elf, symbols = program.elf, program.symbols

    def find_users(mask: BoolArray) -> Int64Array:
        return to_int64(fields.field_address[mask[fields.symbol.clip(0)]]) if mask.any() else to_int64()

    has_custom_start = elf.loads[0].address not in (_DEFAULT_STARTS if elf.type == c.ET_EXEC else (0,))
    if has_custom_start or len(find_users(symbols.has_name(_RANGE_BOUND_RUNTIMES))):
        return SegmentConstraint.PINNED
    if (
        elf.type == c.ET_EXEC
        and elf.word_size == 8
        and _passes_map_32bit(program, find_users(symbols.has_name(_MMAP_NAMES)))
    ):
        return SegmentConstraint.PINNED
    # Code that knows a bound of the image may access everything from there to another bound, or to its own address.
    users = find_users(is_bound(symbols, (*FILE_START, *CODE_END, *DATA_END)))
    has_segment_bounds = any(table.has_segment_bounds for table in symbol_tables)
    if has_segment_bounds or not _is_libc_startup(program, users).all() or _is_loader(program):
        return SegmentConstraint.COMPACT
    for exported, *_ in symbol_tables[1:]:
        if is_bound(exported, (*FILE_START, *CODE_END)).any():
            return SegmentConstraint.COMPACT
        if is_bound(exported, DATA_END).any():
            return SegmentConstraint.ORDERED
    return SegmentConstraint.ORDERED if len(users) else SegmentConstraint.FREE


def _is_libc_startup(program: Program, addresses: Int64Array) -> BoolArray:
    """Return a mask of the `addresses` in static glibc's startup code, which reads the bounds and allows for holes."""
    symbols = program.symbols
    is_internal = (np.logical_or.reduce([symbols.has_prefix(prefix) for prefix in _LIBC_PREFIXES])) & (
        symbols.section > 0
    )
    start, end = merge_overlapping(symbols.value[is_internal], (symbols.value + symbols.size)[is_internal])
    mask: BoolArray = addresses < np.append(end, 0)[find_floor_index(start, addresses)]
    return mask


def _passes_map_32bit(program: Program, calls: Int64Array) -> bool:
    """Return whether a `mov $flags,%ecx` shortly before one of the `calls` to mmap has MAP_32BIT.

    Linux starts the heap up to 1 GiB above the program, so moving the program up lets the heap split that range.
    """
    calls = calls[program.code.contains(calls)]
    addresses, _ = expand_ranges(
        np.maximum(calls - _MAX_ARGUMENT_DISTANCE, program.atoms.start[program.atoms.find(calls)]), calls
    )
    addresses = addresses[
        (program.code.get_instruction_kind(addresses) == InstructionKind.PLAIN)
        & (program.elf.read(addresses, "u1") == _MOV_TO_ECX)
    ]
    return bool((program.elf.read(addresses + 1, "<u4") & _MAP_32BIT).any())


def _is_loader(program: Program) -> bool:
    """The kernel leaves a loader's holes free for libraries, and glibc takes all of its range to be the loader's."""
    symbols = program.symbols
    return is_library(program.elf) and bool((symbols.has_name(["_dl_debug_state"]) & (symbols.section > 0)).any())


def compute_overreach(program: Program, references: ResolvedReferences) -> tuple[int, int]:
    """Return how far below its target atom an unsigned 32-bit field points, and how far from it a signed one does."""
    atoms = program.atoms
    if program.elf.word_size == 4:
        return 0, 0
    rows = np.flatnonzero((references.kind != FixupKind.WORD64) & (references.target_atom < len(atoms)))
    target_atom, target_address = references.target_atom[rows], references.target_address[rows]
    below, above = atoms.start[target_atom] - target_address, target_address - atoms.end[target_atom]
    is_unsigned, is_relative = references.kind[rows] == FixupKind.UNSIGNED32, references.base[rows] != FixupBase.NONE
    overshoot = max(above[~is_unsigned].max(initial=0), below[is_relative].max(initial=0))
    return int(below[is_unsigned].max(initial=0)), int(overshoot)
