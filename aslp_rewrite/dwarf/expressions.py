"""Finds the DW_OP_addr operands of a DWARF expression."""

from aslp_rewrite.dwarf.abbreviations import Encoding
from aslp_rewrite.dwarf.errors import make_unsupported_error
from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.errors import DamagedError

OP_ADDR = 0x03

_TLS_OPERATIONS = (b"\x9b", b"\xe0")
# A digit is that many bytes, l a LEB128 number, o a section offset, b a block and c one with a one-byte length.
# DW_OP_entry_value holds an expression, whose operations are read in line.
_OPERANDS = {
    **dict.fromkeys([0x06, *range(0x12, 0x15), *range(0x16, 0x23), *range(0x24, 0x28), *range(0x29, 0x2F)], ""),
    **dict.fromkeys([*range(0x30, 0x70), 0x96, 0x97, 0x9B, 0x9C, 0x9F, 0xE0, 0xF0], ""),
    **dict.fromkeys([0x08, 0x09, 0x15, 0x94, 0x95], "1"),
    **dict.fromkeys([0x0A, 0x0B, 0x28, 0x2F, 0x98], "2"),
    **dict.fromkeys([0x0C, 0x0D, 0x99, 0xFA], "4"),
    **dict.fromkeys([0x0E, 0x0F], "8"),
    **dict.fromkeys([0x10, 0x11, 0x23, *range(0x70, 0x92), 0x93, 0xA1, 0xA2, 0xA3, 0xA8, 0xA9], "l"),
    **dict.fromkeys([0xF3, 0xF7, 0xF9, 0xFB, 0xFC], "l"),
    **dict.fromkeys([0x92, 0x9D, 0xA5, 0xF5], "ll"),
    **dict.fromkeys([0x9A, 0xFD], "o"),
    **dict.fromkeys([0xA0, 0xF2], "ol"),
    **dict.fromkeys([0xA4, 0xF4], "lc"),
    **dict.fromkeys([0xA6, 0xA7, 0xF6], "1l"),
    0x9E: "b",
}


def find_address_operands(data: bytes, start: int, end: int, encoding: Encoding) -> list[int]:
    cursor, field_offsets = Cursor(data, start), []
    while cursor.position < end:
        operation = cursor.read_byte()
        if operation == OP_ADDR:
            field_offset = cursor.position
            cursor.position += encoding.word_size
            # Old compilers give a thread-local offset as an address.
            if cursor.position == end or data[cursor.position : cursor.position + 1] not in _TLS_OPERATIONS:
                field_offsets.append(field_offset)
        elif operation not in _OPERANDS:
            raise make_unsupported_error(f"DWARF operation {operation:#x}")
        else:
            _skip_operands(cursor, _OPERANDS[operation], encoding)
    if cursor.position > end:
        raise DamagedError(f"the last operand of the expression at {start:#x} ends after the expression's end {end:#x}")
    return field_offsets


def _skip_operands(cursor: Cursor, operands: str, encoding: Encoding) -> None:
    for operand in operands:
        if operand == "l":
            cursor.read_uleb()
        elif operand in "bc":
            cursor.read_bytes(cursor.read_uleb() if operand == "b" else cursor.read_byte())
        elif operand == "o":
            cursor.position += encoding.word_size if encoding.version == 2 else encoding.offset_size
        else:
            cursor.position += int(operand)
