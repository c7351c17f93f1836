"""NOP and int3 runs in code that are not alignment padding: function prefixes, hook areas and code buffers."""

import numpy as np

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.producers import is_linked_by_lld_or_mold
from aslp_rewrite.util.arrays import BoolArray, Int64Array

_TWO_NOPS, _TWO_TRAPS, _INT3 = 0x9090, 0xCCCC, 0xCC
_MAX_TRAP_RUN_LENGTH = 64
# The last non-zero byte of each multi-byte NOP that ends in zeros, and how many follow it.
_NOP_ENDINGS = (
    *((0x1F, 1), (0x40, 1), (0x44, 2), (0x80, 4), (0x84, 5)),
    *((0x76, 1), (0x26, 1), (0x26, 4), (0x27, 4), (0xB6, 4), (0xBF, 4)),
)
# GCC's ms_hook_prologue: `mov %edi,%edi` on i386, `lea 0(%rsp),%rsp` on x86-64.
_HOOK_PROLOGUES = {4: ("<u2", 0xFF8B), 8: ("<u4", 0x24A48D48)}


def exceeds_alignment(start: Int64Array, end: Int64Array, section_alignment: Int64Array | int) -> BoolArray:
    """Return a mask of the runs [start, end) that are too long to be padding that aligns `end`."""
    mask: BoolArray = end - start >= np.minimum(end & -end, np.maximum(section_alignment, 1))
    return mask


def has_hook_prologue(elf: ElfFile, entries: Int64Array) -> BoolArray:
    """Return a mask of the function `entries` that start with the instruction that a hot patch overwrites."""
    dtype, encoding = _HOOK_PROLOGUES[elf.word_size]
    mask: BoolArray = elf.read(entries, dtype) == encoding
    return mask


def find_trap_runs(elf: ElfFile, end: Int64Array) -> Int64Array:
    """Return the start of the int3 run that precedes each `end`, less its first byte, which may be a function's own."""
    start, rows = end.copy(), np.arange(len(end))
    for _ in range(_MAX_TRAP_RUN_LENGTH):
        rows = rows[elf.read(start[rows] - 2, "<u2") == _TWO_TRAPS]
        start[rows] -= 1
    return start


def _ends_in_zero_data(elf: ElfFile, end: Int64Array) -> BoolArray:
    """Return a mask of the addresses `end` that follow a zero byte which is not the end of a multi-byte NOP."""
    last_bytes = elf.read(end - 8, "<i8")
    is_data: BoolArray = last_bytes >> 56 == 0
    for byte, zero_count in _NOP_ENDINGS:
        is_data &= last_bytes >> 8 * (7 - zero_count) != byte
    return is_data


def may_be_prefix(elf: ElfFile, start: Int64Array, end: Int64Array, section_alignment: Int64Array | int) -> BoolArray:
    """Return a mask of the padding runs [start, end) that the function at `end` may own.

    Assemblers and GNU ld align with multi-byte NOPs, and only lld and mold with int3. Compilers reserve a prefix
    with one-byte NOPs or int3, and a header in assembly may be zero.
    """
    is_reserved = (end - start >= 2) & (elf.read(end - 2, "<u2") == _TWO_NOPS)
    if not is_linked_by_lld_or_mold(elf):
        is_reserved |= elf.read(end - 1, "u1") == _INT3
    is_reserved |= _ends_in_zero_data(elf, end)
    is_prefix = is_reserved | has_hook_prologue(elf, end) | exceeds_alignment(start, end, section_alignment)
    mask: BoolArray = is_prefix & (end > start)
    return mask
