"""A linked file split into regions and atoms, with its code decoded. Every later pass reads this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aslp_rewrite.analysis.partition.atoms import Atoms, find_symbol_extents, split_at_addresses, split_section
from aslp_rewrite.analysis.partition.code import DecodedCode, decode_sections
from aslp_rewrite.analysis.partition.sections import SectionKind, SectionPlan, plan_regions
from aslp_rewrite.elf.eh_frame import Frames, read_frames
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.util.arrays import BoolArray, Int64Array, find_floor_index, is_in_sorted, sort_unique, to_int64
from aslp_rewrite.x86.instruction_info import InstructionKind
from aslp_rewrite.x86.relaxations import is_padding

_JMP_REL32, _JMP_REL8 = 0xE9, 0xEB
_PLT_ENTRY_ALIGNMENT = 8


@dataclass(frozen=True)
class Program:
    elf: ElfFile
    symbols: SymbolTable
    plan: SectionPlan
    frames: Frames
    code: DecodedCode
    atoms: Atoms

    @cached_property
    def indirect_jumps(self) -> Int64Array:
        """The sorted addresses of the jumps through a register or memory."""
        jumps = self.code.address + np.flatnonzero(self.code.kinds == InstructionKind.JUMP)
        opcode = self.elf.read(jumps, "u1")
        return to_int64(jumps[(opcode != _JMP_REL32) & (opcode != _JMP_REL8)])

    @cached_property
    def is_cold_part(self) -> BoolArray:
        """A mask of the symbols that name the rarely executed part of a function."""
        return self.symbols.is_function & self.symbols.contains_text(".cold")

    @cached_property
    def _sorted_fdes(self) -> tuple[Int64Array, Int64Array]:
        order = np.lexsort((self.frames.fdes.end, self.frames.fdes.start))
        return order, self.frames.fdes.start[order]

    def get_section_kind(self, addresses: Int64Array) -> Int64Array:
        """Return the SectionKind at each address: NON_ALLOC where no section is."""
        atom = self.atoms.find(addresses)
        is_inside = (addresses >= self.atoms.start[atom]) & (addresses < self.atoms.end[atom])
        return np.where(is_inside, self.atoms.kind[atom], SectionKind.NON_ALLOC)

    def is_in_sections(self, addresses: Int64Array, names: tuple[str, ...]) -> BoolArray:
        indices = to_int64([index for index, section in enumerate(self.elf.sections) if section.name in names])
        return (
            is_in_sorted(self.plan.find_section(addresses), indices) if len(indices) else np.zeros(len(addresses), bool)
        )

    def find_fde(self, addresses: Int64Array) -> Int64Array:
        """Return the row of `frames.fdes` that covers each address, or -1."""
        order, starts = self._sorted_fdes
        if not len(order):
            return np.full(len(addresses), -1)
        index = find_floor_index(starts, addresses)
        return np.where((index >= 0) & (addresses < self.frames.fdes.end[order[index]]), order[index], -1)


def partition_program(elf: ElfFile, symbols: SymbolTable) -> Program:
    plan, frames = plan_regions(elf), read_frames(elf)
    extents = find_symbol_extents(elf, plan, symbols, frames.fdes)
    code = decode_sections(elf, plan, extents)
    section_atoms = {}
    for index in np.flatnonzero(plan.kind > SectionKind.WHOLE).tolist():
        start, end = elf.sections[index].address, elf.sections[index].end
        if plan.kind[index] == SectionKind.GOT:
            section_atoms[index] = split_at_addresses(np.arange(start, end, elf.word_size), end, index)
        elif plan.kind[index] == SectionKind.PLT:
            section_atoms[index] = split_at_addresses(_find_plt_entries(elf, code, start, end), end, index)
        else:
            section_atoms[index] = split_section(elf, index, extents[index])
    return Program(elf, symbols, plan, frames, code, Atoms(plan, section_atoms))


def _find_plt_entries(elf: ElfFile, code: DecodedCode, start: int, end: int) -> Int64Array:
    """Return the entries of the PLT at [start, end), or only `start` unless all but the first are alike.

    An entry starts at an aligned address that control cannot fall through to.
    """
    content, addresses = elf.read_bytes(start, end - start).tobytes(), np.arange(start, end)
    jumps = addresses[code.get_instruction_kind(addresses) == InstructionKind.JUMP]
    starts = [start]
    for jump_end in code.find_next_instruction(jumps).tolist():
        entry = jump_end + (start - jump_end) % _PLT_ENTRY_ALIGNMENT
        while entry < end and is_padding(content[entry - start : entry - start + _PLT_ENTRY_ALIGNMENT], elf.word_size):
            entry += _PLT_ENTRY_ALIGNMENT
        if entry < end and is_padding(content[jump_end - start : entry - start], elf.word_size):
            starts.append(entry)
    entries, operands = sort_unique(to_int64(starts)), code.get_plt_operands(start, end)
    internal_targets = operands.target[(operands.target >= start) & (operands.target < end)]
    has_equal_sizes = len(sort_unique(np.diff(entries[1:], append=end))) <= 1
    return (
        entries
        if has_equal_sizes and not operands.is_short.any() and (internal_targets == start).all()
        else entries[:1]
    )
