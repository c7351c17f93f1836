"""The decoded instructions of all executable sections."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.partition.atoms import SymbolExtents
from aslp_rewrite.analysis.partition.sections import SectionKind, SectionPlan
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.util.arrays import BoolArray, ByteArray, Int64Array, find_floor_index, to_int64
from aslp_rewrite.x86.decode import NO_OPERANDS, Decoder, Operands
from aslp_rewrite.x86.instruction_info import MAX_INSTRUCTION_LENGTH, InstructionKind


class DecodedCode(NamedTuple):
    address: int
    kinds: ByteArray  # the InstructionKind of each byte from `address` on, with a zero at either end
    operands: Operands  # in address order
    invalid: Int64Array  # addresses of the bytes that are no instruction
    invalid_end: Int64Array  # for each of those, the end of its function or of the gap between functions

    def get_instruction_kind(self, addresses: Int64Array) -> ByteArray:
        return self.kinds.take(addresses - self.address, mode="clip")

    def is_unreliable(self, addresses: Int64Array) -> BoolArray:
        """Return a mask of the `addresses` at or after an invalid byte, where the decoder may be out of step."""
        mask: BoolArray = addresses < np.append(self.invalid_end, 0)[find_floor_index(self.invalid, addresses)]
        return mask

    def is_inside_instruction(self, addresses: Int64Array, sizes: Int64Array) -> BoolArray:
        """Return a mask of the fields at `addresses` that lie wholly in one instruction, after its first byte."""
        mask: BoolArray = self.find_next_instruction(addresses - 1) >= addresses + sizes
        return mask

    def may_start_instruction(self, addresses: Int64Array) -> BoolArray:
        mask: BoolArray = self.get_instruction_kind(addresses) != InstructionKind.INSIDE
        return mask | self.is_unreliable(addresses) if len(self.invalid) else mask

    def get_plt_operands(self, start: int, end: int) -> Operands:
        """Return the operands in [start, end), less the lazy jump of an entry that is never bound lazily.

        GNU ld leaves that jump's displacement zero, and lld points it to address 0.
        """
        operands = self.operands[slice(*np.searchsorted(self.operands.field_address, [start, end]))]
        return operands[~operands.is_branch | (operands.target != operands.field_address + 4) & (operands.target != 0)]

    def contains(self, addresses: Int64Array) -> BoolArray:
        mask: BoolArray = (addresses > self.address) & (addresses < self.address + len(self.kinds) - 2)
        mask[mask] = self.get_instruction_kind(self.find_instruction_start(addresses[mask])) != InstructionKind.INSIDE
        return mask

    def find_instruction_start(self, addresses: Int64Array) -> Int64Array:
        """Return the start of the instruction that contains each address."""
        return self._find_nearest_start(addresses, -1)

    def find_next_instruction(self, addresses: Int64Array) -> Int64Array:
        return self._find_nearest_start(addresses + 1, 1)

    def _find_nearest_start(self, addresses: Int64Array, step: int) -> Int64Array:
        starts, pending = addresses.copy(), np.arange(len(addresses))
        for _ in range(MAX_INSTRUCTION_LENGTH):
            pending = pending[self.get_instruction_kind(starts[pending]) == InstructionKind.INSIDE]
            starts[pending] += step
        return starts


def decode_sections(elf: ElfFile, plan: SectionPlan, extents: dict[int, SymbolExtents]) -> DecodedCode:
    """Decode each executable section in `extents`, starting afresh at both edges of every function."""
    indices = sorted((i for i in extents if elf.sections[i].is_executable), key=lambda i: elf.sections[i].address)
    first = elf.sections[indices[0]].address - 1 if indices else 0
    kinds = np.zeros(max((elf.sections[i].end for i in indices), default=0) - first + 2, np.uint8)
    decoder, operands, all_edges = Decoder(elf.word_size), [NO_OPERANDS], [to_int64()]
    for index in indices:
        section, functions = elf.sections[index], extents[index]
        # A PLT is split only after decoding, so every branch in it must be kept.
        edges = to_int64() if plan.kind[index] == SectionKind.PLT else np.append(functions.start, functions.end)
        all_edges += [edges, to_int64([section.end])]
        section_kinds = kinds[section.address - first : section.end - first]
        operands.append(decoder.decode(elf.get_contents(section), section.address, edges, section_kinds))
    for index in indices:
        end = elf.sections[index].end - first
        kinds[end] = kinds[end] or InstructionKind.TRAP
    invalid, edges = first + np.flatnonzero(kinds == InstructionKind.INVALID), np.sort(np.concatenate(all_edges))
    return DecodedCode(first, kinds, Operands.join(operands), invalid, edges[find_floor_index(edges, invalid) + 1])
