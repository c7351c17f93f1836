"""Disassembles the original with capstone, and lists its branches and RIP-relative operands."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import capstone
import numpy as np

from aslp_rewrite.util.arrays import BoolArray, Int64Array, find_floor_index, sort_unique, to_int64
from aslp_rewrite.verify.image import FUNC, IFUNC, Image

PLT_NAMES = (".plt", ".iplt")
_RIP = re.compile(r"\[[re]ip(?: ([+-]) (\w+))?\]")
_I386_SLOT = re.compile(r"\[(ebx)? ?(?:([+-]) )?(0x\w+|\d+)?\]")
_BRANCH_MNEMONICS = ("j", "call", "loop", "xbegin", "bnd j", "bnd call", "notrack j")
_TERMINATOR_MNEMONICS = ("ret", "jmp", "call", "ud2", "hlt", "int3", "iret", "ljmp", ".byte")
_PADDING_INSTRUCTION = re.compile(r"nop.*|add byte ptr \[.ax\], al|xchg ax, ax|mov esi, esi|lea e(.i), (cs:)?\[e\1\]")
_Instruction = tuple[int, int, str, str]


class DecodedOperands(NamedTuple):
    field_address: Int64Array
    width: Int64Array
    target: Int64Array
    is_branch: BoolArray


class Disassembly(NamedTuple):
    operands: DecodedOperands
    entries: Int64Array  # the sorted entry points of functions
    fall_through_targets: Int64Array  # function boundaries that the preceding instruction falls through to
    slot_operands: Int64Array  # rows of field address, value and whether it is %ebx-relative, in an i386 PLT
    instruction_count: int
    address_operands: Int64Array  # the fields of RIP-relative `lea` instructions
    indirect_jumps: Int64Array
    undecoded: Int64Array  # rows of start and end: from an invalid byte to the end of its function

    def is_undecoded(self, addresses: Int64Array) -> BoolArray:
        mask: BoolArray = (
            addresses < np.append(self.undecoded[:, 1], 0)[find_floor_index(self.undecoded[:, 0], addresses)]
        )
        return mask


def disassemble_code(image: Image, fde_bounds: Int64Array) -> Disassembly:
    """Decode each code section, restarting at every function symbol and at the starts and ends in `fde_bounds`."""
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64 if image.word_size == 8 else capstone.CS_MODE_32)
    decoder.skipdata = True
    symbols = image.symtab
    functions = symbols.has_address & ((symbols.type == FUNC) | (symbols.type == IFUNC))
    entries = sort_unique(np.append(symbols.value[functions], fde_bounds[0]))
    start, end = symbols.value[functions], (symbols.value + symbols.size)[functions]
    # Clang gives each entry of a CFI jump table the size of the whole table, or a size of 1.
    ends = end[
        (end - start > 1) & (np.append(entries, end.max(initial=0))[find_floor_index(entries, start) + 1] >= end)
    ]
    boundaries = sort_unique(np.concatenate([entries, ends, fde_bounds[1]]))
    entry_set = set(entries.tolist())
    operand_rows: list[tuple[int, int, int, bool]] = []
    slots: list[tuple[int, int, bool]] = []
    fall_through_targets, instruction_count, falls_through = [], 0, False
    address_operands: list[int] = []
    indirect_jumps: list[int] = []
    undecoded: list[tuple[int, int]] = []
    for section in (section for section in image.memory_sections if section.is_code):
        range_starts = [
            section.address,
            *boundaries[(boundaries > section.address) & (boundaries < section.end)].tolist(),
        ]
        code = image.get_contents(section).tobytes()
        for start, end in itertools.pairwise([*range_starts, section.end]):
            instructions = list(decoder.disasm_lite(code[start - section.address : end - section.address], start))
            instruction_count += len(instructions)
            instructions, falls_through = _strip_padding(instructions, end, falls_through or start in entry_set)
            operand_rows += _find_relative_operands(instructions, code, section.address)
            address_operands += [
                position + size - 4
                for position, size, mnemonic, operand_text in instructions
                if mnemonic == "lea" and "rip" in operand_text
            ]
            indirect_jumps += [
                position
                for position, _, mnemonic, operand_text in instructions
                if mnemonic.endswith("jmp") and operand_text.startswith("r")
            ]
            undecoded += [(position, end) for position, _, mnemonic, _ in instructions if mnemonic == ".byte"][:1]
            if image.word_size == 4 and section.name.startswith(PLT_NAMES):
                slots += _find_slot_operands(instructions, image)
            fall_through_targets += [end] * (falls_through and end < section.end)
        falls_through = False
    field_address, width, target, is_branch = to_int64(operand_rows).reshape(-1, 4).T
    return Disassembly(
        DecodedOperands(field_address, width, target, is_branch != 0),
        entries,
        to_int64(fall_through_targets),
        to_int64(slots).reshape(-1, 3),
        instruction_count,
        to_int64(address_operands),
        to_int64(indirect_jumps),
        to_int64(undecoded).reshape(-1, 2),
    )


def _strip_padding(instructions: list[_Instruction], end: int, is_reachable: bool) -> tuple[list[_Instruction], bool]:
    """Return `instructions` without the padding before `end`, and whether control falls through to `end`.

    Long padding starts with a jump, which is kept only if it is reachable.
    The parameter `is_reachable` describes the first instruction.
    """
    jumps = []
    while instructions:
        address, size, mnemonic, operand_text = instructions[-1]
        if mnemonic == "jmp" and operand_text[0].isdigit() and address + size < int(operand_text, 0) <= end:
            jumps.append(instructions[-1])
        elif not _PADDING_INSTRUCTION.fullmatch(f"{mnemonic} {operand_text}"):
            is_reachable = not any(word.startswith(_TERMINATOR_MNEMONICS) for word in mnemonic.split())
            break
        instructions.pop()
    return (instructions + jumps[-1:], False) if is_reachable and jumps else (instructions, is_reachable)


def _find_relative_operands(
    instructions: list[_Instruction], code: bytes, code_address: int
) -> Iterator[tuple[int, int, int, bool]]:
    """Yield a row of `DecodedOperands` for each direct branch and RIP-relative operand in `instructions`."""
    for address, size, mnemonic, operand_text in instructions:
        end = address + size
        if "ip" in operand_text and (match := _RIP.search(operand_text)):
            distance = int(f"{match[1] or ''}{match[2] or 0}", 0)
            field, position = distance.to_bytes(4, "little", signed=True), address - code_address + 1
            # The field is the first copy of its value that follows a RIP-relative ModRM byte.
            while (position := code.find(field, position + 1, end - code_address)) > 0:
                if code[position - 1] & 0xC7 == 0x05:
                    yield code_address + position, 4, end + distance, False
                    break
        elif mnemonic.startswith(_BRANCH_MNEMONICS) and operand_text[:1].isdigit() and ":" not in operand_text:
            width = 4 if size >= 5 else 1
            distance = int.from_bytes(code[end - code_address - width : end - code_address], "little", signed=True)
            yield end - width, width, end + distance, True


def _find_slot_operands(instructions: list[_Instruction], image: Image) -> Iterator[tuple[int, int, bool]]:
    """Yield a row of `Disassembly.slot_operands` for each GOT reference in the i386 PLT code `instructions`."""
    for address, size, mnemonic, operand_text in instructions:
        if size >= 6 and not mnemonic.startswith("nop") and (match := _I386_SLOT.search(operand_text)):
            yield address + size - 4, int(f"{match[2] or ''}{match[3] or 0}", 0), bool(match[1])
        elif mnemonic == "mov" and size == 5 and image.has_fixed_address:
            value = image.read_words(to_int64([address + 1]))
            if image.is_in_sections(value, (".got",))[0]:
                yield address + 1, int(value[0]), False
