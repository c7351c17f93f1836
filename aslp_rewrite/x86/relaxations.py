"""Byte sequences that assemblers, compilers and linkers emit, recognised without decoding.

Each function takes `before(n)`: the byte that lies n bytes before each field in question.
"""

import re
from collections.abc import Callable
from functools import cache

from aslp_rewrite.util.arrays import BoolArray, Int64Array

Before = Callable[[int], Int64Array]

_ADD, _SUB, _LOAD, _LEA, _LOAD_EAX, _JMP = 0x03, 0x2B, 0x8B, 0x8D, 0xA1, 0xE9

_FILL = rb"\x00|\xcc|[\x66\x2e]{0,7}(?:\x90|\x0f\x1f(?:\x00|\x40\x00|\x44\x00\x00|\x80\x00{4}|\x84\x00{5}))"
# These leave %esi or %edi as it was. In 64-bit code they would clear its upper half.
_FILL_32 = rb"|\x89\xf6|\x2e?\x8d(?:\x76\x00|\x74\x26\x00|[\xb6\xbf]\x00{4}|\xb4\x26\x00{4}|\xbc\x27\x00{4})"


@cache
def _compile_fill_pattern(word_size: int) -> re.Pattern[bytes]:
    # Before Python 3.11.5, (?:...)*+ can keep a failed iteration's bytes (gh-106052). (?>...)*+ does not.
    return re.compile(b"(?>" + _FILL + (_FILL_32 if word_size == 4 else b"") + b")*+")


def is_padding(code: bytes, word_size: int) -> bool:
    """Return whether `code` is only alignment fill. Long fill may start with a jump over the rest of it."""
    pattern = _compile_fill_pattern(word_size)
    position = 0
    while (fill := pattern.match(code, position)) and (position := fill.end()) < len(code):
        width = {0xEB: 1, _JMP: 4}.get(code[position])
        if width is None:
            return False
        distance = int.from_bytes(code[position + 1 : position + 1 + width], "little")
        position += 1 + width
        if not 0 < distance <= len(code) - position:
            return False
    return True


def is_pc_thunk(first_word: Int64Array) -> BoolArray:
    """Match `mov (%esp),%reg; ret`, through which i386 code reads the program counter."""
    mask: BoolArray = first_word & 0xFFFFC7FF == 0xC324048B
    return mask


def is_relaxed_to_jump(before: Before) -> BoolArray:
    """`jmp *slot` became `jmp target; nop`, so the field starts a byte before the relocation."""
    mask: BoolArray = before(2) == _JMP
    return mask


def is_relaxed_to_branch(before: Before) -> BoolArray:
    mask: BoolArray = ((before(1) == 0xE8) | (before(1) == _JMP)) & (before(2) != 0x81)
    return mask


def is_after_branch_opcode(before: Before) -> BoolArray:
    """The field follows the opcode of a call, jump or conditional jump with a 32-bit displacement."""
    mask: BoolArray = is_relaxed_to_branch(before) | (before(2) == 0x0F) & (before(1) >> 4 == 8)
    return mask


def is_after_operand_opcode(before: Before) -> BoolArray:
    """The field can be a branch's displacement, a RIP-relative one, or the immediate of a relaxed GOT access."""
    return is_after_branch_opcode(before) | has_no_base_register(before) | is_relaxed_to_immediate(before)


def is_relaxed_to_immediate(before: Before) -> BoolArray:
    """A load, test or arithmetic on a slot became the same on the address itself."""
    mask: BoolArray = (before(1) >= 0xC0) & _is_one_of(before(2), 0xC7, 0xF7, 0x81, 0x69)
    return mask


def has_no_base_register(before: Before) -> BoolArray:
    """The ModRM byte selects RIP-relative addressing on x86-64, or absolute addressing on i386."""
    mask: BoolArray = before(1) & 0xC7 == 0x05
    return mask


def has_tls_slot_argument(before: Before, word_size: int) -> BoolArray:
    """The `lea` of a dynamic model's sequence still has its GOT operand, or has become a load from the GOT."""
    mask: BoolArray = _is_one_of(before(2), _LEA, _LOAD) & _has_got_modrm(before, word_size)
    if word_size == 4:
        mask |= (before(3) == _LEA) & (before(2) == 0x04) & (before(1) & 7 == 5)
    return mask


def has_tls_slot_load(before: Before, word_size: int) -> BoolArray:
    """An initial-exec instruction was not relaxed to a `mov`, `add` or `lea` of the offset itself."""
    if word_size == 8:
        return has_no_base_register(before)
    relaxed = is_relaxed_to_immediate(before) | (before(2) == _LEA) & _has_got_modrm(before, word_size)
    mask: BoolArray = ~relaxed
    return mask


def has_tls_slot_address(before: Before) -> BoolArray:
    mask: BoolArray = (before(1) == _LOAD_EAX) | has_no_base_register(before)
    return mask


def is_tls_offset_addition(before: Before, word_size: int) -> BoolArray:
    """The second instruction of a general-dynamic sequence that was relaxed to initial-exec."""
    mask: BoolArray = _is_one_of(before(2), _ADD, _SUB) & _has_got_modrm(before, word_size)
    return mask


# By word size, the offsets of that instruction's field from the relocation, for each form of the sequence.
RELAXED_TLS_FIELD_OFFSETS = {4: (5, 6), 8: (8, 9)}


def _has_got_modrm(before: Before, word_size: int) -> BoolArray:
    return has_no_base_register(before) if word_size == 8 else (before(1) & 0xC0 == 0x80) & (before(1) & 7 != 4)


def _is_one_of(values: Int64Array, first: int, *others: int) -> BoolArray:
    mask: BoolArray = values == first
    for other in others:
        mask |= values == other
    return mask
