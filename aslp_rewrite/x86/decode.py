"""Finds instruction boundaries and PC-relative operands, by decoding all functions in lockstep."""

from dataclasses import dataclass

import numpy as np

from aslp_rewrite.util.arrays import BoolArray, ByteArray, Columns, Int64Array, sort_unique, to_int64, view_unaligned
from aslp_rewrite.util.threads import map_in_threads
from aslp_rewrite.x86.capstone_native import decode_sizes, open_decoder
from aslp_rewrite.x86.instruction_info import (
    INVALID_INFO_ID,
    MAX_INSTRUCTION_LENGTH,
    NEAR_OPCODES,
    SHORT_OPCODES,
    UNKNOWN_INFO_ID,
    InstructionInfoCache,
    InstructionKind,
    RelativeOperand,
)


@dataclass(frozen=True)
class Operands(Columns):
    """Fields that are relative to the end of their instruction."""

    field_address: Int64Array
    target: Int64Array
    instruction_address: Int64Array
    is_short: BoolArray  # one byte, not four
    is_branch: BoolArray


NO_OPERANDS = Operands(to_int64(), to_int64(), to_int64(), np.zeros(0, bool), np.zeros(0, bool))

_IMMEDIATE_SIZES = (0, 1, 2, 4)
# With fewer ranges than this, a vectorised step is slower than capstone is for as many instructions.
_MIN_LOCKSTEP_RANGES = 64
# The ranges that are decoded together, and the bytes that are searched together, fit the processor's cache.
_MAX_LOCKSTEP_RANGES = 1 << 13
_BATCH_SIZE = 1 << 19
_SWEEP_CHUNK_SIZE = 1 << 13


class Decoder:
    def __init__(self, word_size: int) -> None:
        self._cache, self._sweeper = InstructionInfoCache(word_size), open_decoder(word_size, skip_data=True)

    def decode(self, code: ByteArray, address: int, range_starts: Int64Array, kinds: ByteArray) -> Operands:
        """Store an InstructionKind for each byte of `code` in `kinds`, and return the PC-relative operands.

        `code` is loaded at `address`, and decoding restarts at each address in `range_starts`. Jumps to an instruction
        of their own range are omitted from the result, unless `range_starts` is empty.
        """
        boundaries = sort_unique(np.concatenate([[0], range_starts - address, [len(code)]]))
        padded = np.append(code, np.zeros(MAX_INSTRUCTION_LENGTH + 1, np.uint8))
        # Ranges of similar length are decoded together, so that few steps have only a few ranges left.
        order = np.argsort(np.frexp(np.diff(boundaries))[1].astype(np.uint8), kind="stable")
        position, end = to_int64(), to_int64()
        for first in range(0, len(order), _MAX_LOCKSTEP_RANGES):
            group = order[first : first + _MAX_LOCKSTEP_RANGES]
            min_range_count = (
                _MAX_LOCKSTEP_RANGES // 8 if first + _MAX_LOCKSTEP_RANGES < len(order) else _MIN_LOCKSTEP_RANGES
            )
            position, end = self._decode_in_lockstep(
                padded,
                np.append(position, boundaries[group]),
                np.append(end, boundaries[group + 1]),
                kinds,
                min_range_count,
            )
        self._decode_sequentially(padded, position, end, kinds)
        edges = sort_unique(
            np.append(np.searchsorted(boundaries, np.arange(0, len(code), _BATCH_SIZE)), len(boundaries) - 1)
        ).tolist()

        def find_batch_operands(batch: int) -> Operands:
            return self._find_operands(
                padded, address, boundaries[edges[batch] : edges[batch + 1] + 1], kinds, bool(len(range_starts))
            )

        return Operands.join([NO_OPERANDS, *map_in_threads(find_batch_operands, range(len(edges) - 1))])

    def _find_info_ids(self, code: ByteArray, words: ByteArray, position: Int64Array) -> Int64Array:
        info_ids = self._cache.get_info_ids(code, words, position)
        if not info_ids.all():
            unknown = (info_ids == UNKNOWN_INFO_ID).nonzero()[0]
            info_ids[unknown] = self._cache.decode_info_ids(code, words, position[unknown])
        return info_ids

    def _decode_in_lockstep(
        self, code: ByteArray, position: Int64Array, end: Int64Array, info_ids: ByteArray, min_range_count: int
    ) -> tuple[Int64Array, Int64Array]:
        """Store the info ID of one instruction of each range [position, end) per step.

        Return the rest of the ranges once fewer than `min_range_count` remain.
        """
        words, sizes = view_unaligned(code, "<u4"), self._cache.table[0]
        while len(position) >= min_range_count:
            info_ids[position] = current_ids = self._find_info_ids(code, words, position)
            next_position = position + sizes.take(current_ids)
            if (is_done := next_position >= end).any():
                truncated = (next_position > end).nonzero()[0]
                if len(truncated):
                    info_ids[position[truncated]], next_position[truncated] = INVALID_INFO_ID, position[truncated] + 1
                    is_done = next_position >= end
                remaining = (~is_done).nonzero()[0]
                next_position, end = next_position[remaining], end[remaining]
            position = next_position
        return position, end

    def _decode_sequentially(self, code: ByteArray, position: Int64Array, end: Int64Array, info_ids: ByteArray) -> None:
        """Store the info IDs of the ranges [position, end), with capstone finding the instruction boundaries."""
        for first, stop in zip(position.tolist(), end.tolist(), strict=True):
            sizes = self._decode_range_sizes(code, first, stop)
            starts = first + np.cumsum(sizes) - sizes
            current_ids = self._find_info_ids(code, view_unaligned(code, "<u4"), starts)
            info_ids[starts] = np.where(self._cache.table[0].take(current_ids) == sizes, current_ids, INVALID_INFO_ID)

    def _decode_range_sizes(self, code: ByteArray, position: int, stop: int) -> Int64Array:
        """Return the size of each instruction in `code[position:stop]`."""
        parts = []
        while position < stop:
            size = min(stop - position, _SWEEP_CHUNK_SIZE)
            sizes = decode_sizes(self._sweeper, code[position : position + size].tobytes())
            # The last instructions may be truncated by the end of this chunk.
            parts.append(sizes[:-MAX_INSTRUCTION_LENGTH] if position + size < stop else sizes)
            position += int(parts[-1].sum())
        return np.concatenate(parts)

    def _find_operands(
        self, code: ByteArray, address: int, boundaries: Int64Array, kinds: ByteArray, omit_internal_jumps: bool
    ) -> Operands:
        """Return the operands in the ranges between `boundaries`, and replace their info IDs in `kinds` by kinds."""
        sizes, kind_by_id, relative_by_id, field_offset_by_id = self._cache.table
        first, batch_kinds = int(boundaries[0]), kinds[boundaries[0] : boundaries[-1]]
        info_ids = batch_kinds.tobytes()
        start = first + np.frombuffer(info_ids.translate((relative_by_id != 0).tobytes()), bool).nonzero()[0]
        info_id = kinds[start]
        batch_kinds[:] = np.frombuffer(info_ids.translate(kind_by_id.tobytes()), np.uint8)
        relative, field_address = relative_by_id.take(info_id), start + field_offset_by_id.take(info_id)
        is_short, displacement = relative == RelativeOperand.SHORT_BRANCH, view_unaligned(code, "<i4")[field_address]
        target = start + sizes.take(info_id) + np.where(is_short, displacement.astype(np.int8), displacement)
        operands = Operands(field_address, target, start, is_short, relative != RelativeOperand.MEMORY)
        if omit_internal_jumps:
            counts = np.diff(np.searchsorted(start, boundaries))
            is_internal = (
                (target >= np.repeat(boundaries[:-1], counts))
                & (target < np.repeat(boundaries[1:], counts))
                & operands.is_branch
            )
            operands = operands[
                ~(
                    is_internal
                    & (batch_kinds.take(target - first, mode="clip") != InstructionKind.INSIDE)
                    & (kind_by_id.take(info_id) != InstructionKind.CALL)
                )
            ]
        return Operands(
            operands.field_address + address,
            operands.target + address,
            operands.instruction_address + address,
            operands.is_short,
            operands.is_branch,
        )


def find_possible_operands(code: ByteArray, offsets: Int64Array, word_size: int) -> tuple[Int64Array, Int64Array]:
    """Return the offset and target of every PC-relative field that could start at `offsets` in undecoded `code`."""
    offsets = offsets[offsets >= 1]
    short_fields = offsets[SHORT_OPCODES[code[offsets - 1]]]
    offsets = offsets[offsets + 4 <= len(code)]
    preceding_byte = code[offsets - 1]
    has_near_opcode = (code[np.maximum(offsets - 2, 0)] == 0x0F) | (preceding_byte >= 0xE8)
    fields = [(offsets[NEAR_OPCODES[preceding_byte] & has_near_opcode], 0)]
    if word_size == 8:
        fields += [(offsets[preceding_byte & 0xC7 == 0x05], immediate) for immediate in _IMMEDIATE_SIZES]
    field_addresses = [short_fields, *(field_address for field_address, _ in fields)]
    targets = [
        field_address + 4 + immediate + view_unaligned(code, "<i4")[field_address]
        for field_address, immediate in fields
    ]
    return np.concatenate(field_addresses), np.concatenate(
        [short_fields + 1 + code[short_fields].view(np.int8), *targets]
    )
