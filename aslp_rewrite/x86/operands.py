"""The size of the memory access that an instruction makes through its displacement."""

import capstone
import numpy as np
from capstone import x86_const

from aslp_rewrite.util.arrays import ByteArray, Int64Array, mark_run_starts, to_int64, view_unaligned
from aslp_rewrite.x86.capstone_native import open_decoder

# These take an address without touching all of it, or reach beyond it.
_INEXACT_ACCESS_MNEMONICS = ("lea", "nop", "prefetch", "clflush", "clwb", "cldemote", "bt", "bnd", "ud", "invlpg")
_MAX_OPCODE_LENGTH = 7


def count_accessed_bytes(
    code: ByteArray, start: Int64Array, field_offset: Int64Array, end: Int64Array, word_size: int
) -> Int64Array:
    """Return how many bytes each instruction [start, end) accesses at exactly the address in its field, or 0.

    capstone decodes one instruction for each distinct sequence of opcode bytes.
    """
    decoder = open_decoder(word_size, detail=True)
    length = (field_offset - start).clip(0, _MAX_OPCODE_LENGTH + 1)
    opcode_keys = (
        view_unaligned(code, "<i8")[start] & (1 << 8 * length.clip(max=_MAX_OPCODE_LENGTH)) - 1
        | length << 8 * _MAX_OPCODE_LENGTH
    )
    order = np.argsort(opcode_keys)
    is_first = mark_run_starts(opcode_keys[order])
    samples = zip(*(column[order[is_first]].tolist() for column in (start, field_offset, end)), strict=True)
    sample_sizes = to_int64(
        [_decode_access_size(decoder, code[first:stop].tobytes(), offset - first) for first, offset, stop in samples]
    )
    sizes = np.empty(len(start), np.int64)
    sizes[order] = sample_sizes[np.cumsum(is_first) - 1]
    return sizes * (length <= _MAX_OPCODE_LENGTH)


def _decode_access_size(decoder: capstone.Cs, encoding: bytes, field_offset: int) -> int:
    instruction = next(decoder.disasm(encoding, 0, 1), None)
    if instruction is None or instruction.disp_offset != field_offset:
        return 0
    mnemonic = instruction.mnemonic.split()[-1]
    if mnemonic.startswith(_INEXACT_ACCESS_MNEMONICS) or "mask" in mnemonic or "{k" in instruction.op_str:
        return 0
    for operand in instruction.operands:
        if operand.type == x86_const.X86_OP_MEM:
            memory = operand.mem
            is_variable = memory.index or memory.segment or memory.base not in (0, x86_const.X86_REG_RIP)
            return 0 if is_variable else int(operand.size)
    return 0
