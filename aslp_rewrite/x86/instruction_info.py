"""Caches capstone's result for each sequence of opcode bytes, so that numpy can apply it to millions of instructions.

The opcode bytes, all those before the displacement and immediate, determine an instruction's length and kind. A large
program has ten million instructions and about ten thousand such sequences. They are stored in a trie with one row for
each node. Every leaf points to itself, so all instructions can take the same number of steps.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from capstone import x86_const

from aslp_rewrite.util.arrays import AnyArray, BoolArray, ByteArray, Int64Array, mark_run_starts
from aslp_rewrite.x86.capstone_native import decode_instruction, open_decoder

MAX_INSTRUCTION_LENGTH = 15


class InstructionKind(IntEnum):
    """The kind of instruction that starts at a byte."""

    INSIDE = 0  # no instruction starts here
    PLAIN = 1
    INVALID = 2
    CALL = 3
    BRANCH = 4  # conditional
    JUMP = 5  # for this and all later kinds, control does not reach the next instruction
    RETURN = 6
    TRAP = 7


class RelativeOperand(IntEnum):
    """The kind of PC-relative operand that an instruction has."""

    NONE = 0
    SHORT_BRANCH = 1
    NEAR_BRANCH = 2
    MEMORY = 3


class InstructionInfo(NamedTuple):
    size: int
    kind: int
    relative: int = RelativeOperand.NONE
    field_offset: int = 0  # of the relative operand, in the instruction


UNKNOWN_INFO_ID, INVALID_INFO_ID = 0, 1
SHORT_OPCODES: BoolArray = np.bincount([*range(0x70, 0x80), *range(0xE0, 0xE4), 0xEB], minlength=256) > 0
NEAR_OPCODES: BoolArray = np.bincount([*range(0x80, 0x90), 0xE8, 0xE9, 0xF8], minlength=256) > 0

_CONTROL_MNEMONICS = {
    InstructionKind.CALL: "CALL LCALL",
    InstructionKind.BRANCH: (
        "JA JAE JB JBE JCXZ JE JECXZ JG JGE JL JLE JNE JNO JNP JNS JO JP JRCXZ JS LOOP LOOPE LOOPNE XBEGIN"
    ),
    InstructionKind.JUMP: "JMP LJMP",
    InstructionKind.RETURN: "RET RETF RETFQ IRET IRETD IRETQ",
    InstructionKind.TRAP: "UD2 HLT INT3",
}
_KINDS_BY_CAPSTONE_ID = {
    getattr(x86_const, f"X86_INS_{name}"): kind for kind, names in _CONTROL_MNEMONICS.items() for name in names.split()
}
_ROW_SIZE = 256
_LEAF_COUNT = 256  # the first rows, one for each info ID, which fits a byte
_ROOT = _LEAF_COUNT * _ROW_SIZE
_COMMON_DEPTH = 4
_SIB_WITH_BASE_5 = range(5, _ROW_SIZE, 8)
_OTHER_SIB = [byte for byte in range(_ROW_SIZE) if byte & 7 != 5]
_LEGACY_PREFIXES = bytes([0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65, 0x66, 0xF0, 0xF2, 0xF3])
_ADDRESS_SIZE_PREFIX = 0x67
# These instructions have their opcode last.
_3DNOW_ESCAPE = b"\x0f\x0f"
# After these opcodes a ModRM byte that seems to name a register may select another instruction.
_EXTENDED_BY_MODRM = bytes([0x01, 0x1A, 0x1B, 0x1E, 0xA6, 0xA7, 0xAE, 0xC6, 0xC7, *range(0xD8, 0xE0)])


class InstructionInfoCache:
    def __init__(self, word_size: int) -> None:
        self._word_size, self._decoder = word_size, open_decoder(word_size, detail=True)
        self._ids_by_info = {
            InstructionInfo(0, InstructionKind.INSIDE): UNKNOWN_INFO_ID,
            InstructionInfo(1, InstructionKind.INVALID): INVALID_INFO_ID,
        }
        self.table = np.zeros((len(InstructionInfo._fields), _LEAF_COUNT), np.uint8)
        """One row for each field of InstructionInfo, indexed by info ID."""
        self.table[:, INVALID_INFO_ID] = InstructionInfo(1, InstructionKind.INVALID)
        self._trie = np.zeros(16 * _ROOT, np.int64)
        self._trie[:_ROOT] = np.arange(_ROOT) // _ROW_SIZE * _ROW_SIZE
        self._used_size = _ROOT + _ROW_SIZE

    def get_info_ids(self, code: ByteArray, words: AnyArray, positions: Int64Array) -> AnyArray:
        """Return the info ID at each of `positions`, or UNKNOWN_INFO_ID. `words` is `code` as unaligned words."""
        first_bytes, trie = words[positions].view(np.uint8), self._trie
        state = trie[_ROOT:].take(first_bytes[::_COMMON_DEPTH])
        for depth in range(1, _COMMON_DEPTH):
            state = trie.take(state + first_bytes[depth::_COMMON_DEPTH])
        deep, depth = (state >= _ROOT).nonzero()[0], _COMMON_DEPTH
        while len(deep):
            state[deep] = next_state = trie.take(state[deep] + code[positions[deep] + depth])
            deep, depth = deep[next_state >= _ROOT], depth + 1
        return state >> 8

    def decode_info_ids(self, code: ByteArray, words: AnyArray, positions: Int64Array) -> AnyArray:
        """Return the info ID at each of `positions`, and add their opcode bytes to the trie."""
        info_ids, pending = np.zeros(len(positions), np.int64), np.arange(len(positions))
        while len(pending):
            keys = words[positions[pending]] & 0xFFFFFF
            order = np.argsort(keys)
            # Decode one instruction for each three-byte prefix, after which most of the others are in the trie.
            samples = pending[order[mark_run_starts(keys[order])]]
            info_ids[samples] = [
                self._decode_info_id(code[position : position + MAX_INSTRUCTION_LENGTH].tobytes())
                for position in positions[samples].tolist()
            ]
            pending = pending[info_ids[pending] == UNKNOWN_INFO_ID]
            info_ids[pending] = self.get_info_ids(code, words, positions[pending])
            pending = pending[info_ids[pending] == UNKNOWN_INFO_ID]
        return info_ids

    def _decode_info_id(self, encoding: bytes) -> int:
        trie, node, depth = self._trie.data, _ROOT, 0
        while (child := trie[node + encoding[depth]]) >= _ROOT:
            node, depth = child, depth + 1
        if child:
            return int(child) // _ROW_SIZE
        info, opcode_size, modrm_offset = self._decode_info(encoding)
        info_id = self._ids_by_info.get(info)
        if info_id is None:
            info_id = self._ids_by_info[info] = len(self._ids_by_info)
            self.table[:, info_id] = info
        if opcode_size <= depth:
            return info_id
        if self._used_size + opcode_size * _ROW_SIZE > len(self._trie):
            self._trie = np.append(self._trie, np.zeros_like(self._trie))
            trie = self._trie.data
        for index in range(depth, opcode_size):
            child = self._used_size if index < opcode_size - 1 else info_id * _ROW_SIZE
            for byte in self._list_equivalent_bytes(encoding, index, modrm_offset):
                trie[node + byte] = child
            node = child
            self._used_size += _ROW_SIZE * (index < opcode_size - 1)
        return info_id

    def _list_equivalent_bytes(self, encoding: bytes, index: int, modrm_offset: int) -> Iterable[int]:
        """Return the values of `encoding[index]` that differ only in a register, and so have the same info."""
        byte = encoding[index]
        if self._word_size == 8 and byte >> 4 == 4 and not encoding[:index].lstrip(_LEGACY_PREFIXES):
            return range(byte & 0xF8, (byte | 7) + 1)
        if not modrm_offset or index < modrm_offset or _ADDRESS_SIZE_PREFIX in encoding[:modrm_offset]:
            return (byte,)
        if index == modrm_offset and byte >= 0xC0:
            return (byte,) if encoding[index - 1] in _EXTENDED_BY_MODRM else range(byte & 0xF8, (byte | 7) + 1)
        if index == modrm_offset:
            return (byte,) if byte & 7 in (4, 5) else [byte & 0xF8 | register for register in (0, 1, 2, 3, 6, 7)]
        if index == modrm_offset + 1 and encoding[modrm_offset] & 7 == 4 and encoding[modrm_offset] < 0xC0:
            return _SIB_WITH_BASE_5 if byte & 7 == 5 else _OTHER_SIB
        return (byte,)

    def _decode_info(self, encoding: bytes) -> tuple[InstructionInfo, int, int]:
        """Return the info for `encoding`, the count of opcode bytes or 0, and the offset of the ModRM byte or 0."""
        instruction = decode_instruction(self._decoder, encoding)
        if instruction is None:
            return InstructionInfo(1, InstructionKind.INVALID), 0, 0
        size, kind = instruction.size, _KINDS_BY_CAPSTONE_ID.get(instruction.id, InstructionKind.PLAIN)
        modrm, modrm_offset, displacement = instruction.modrm, instruction.modrm_offset, instruction.displacement_offset
        # capstone prints the operand of a direct branch as a number.
        is_direct = InstructionKind.CALL <= kind <= InstructionKind.JUMP and instruction.operand_text[:1].isdigit()
        opcode_size = displacement or instruction.immediate_offset or size
        if _3DNOW_ESCAPE in encoding[:opcode_size]:
            opcode_size, modrm_offset = size, 0
        if is_direct:
            if size - opcode_size == 1 and SHORT_OPCODES[encoding[opcode_size - 1]]:
                return InstructionInfo(size, kind, RelativeOperand.SHORT_BRANCH, opcode_size), opcode_size, 0
            if size - opcode_size == 4 and NEAR_OPCODES[encoding[opcode_size - 1]]:
                return InstructionInfo(size, kind, RelativeOperand.NEAR_BRANCH, opcode_size), opcode_size, 0
            # It has a 16-bit or far target, which no Linux code uses.
            return InstructionInfo(size, InstructionKind.INVALID), size, 0
        if self._word_size == 8 and displacement and modrm & 0xC7 == 0x05:
            return InstructionInfo(size, kind, RelativeOperand.MEMORY, displacement), opcode_size, 0
        return InstructionInfo(size, kind), opcode_size, modrm_offset * (encoding[modrm_offset] == modrm)
