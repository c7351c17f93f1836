"""Scans the call frame instructions of an FDE."""

from aslp_rewrite.elf.cursor import Cursor

# Operands of the call frame instructions below 0x40: u and s are LEB128 numbers, b is a block.
_OPERANDS = {0x00: "", 0x05: "uu", 0x06: "u", 0x07: "u", 0x08: "u", 0x09: "uu", 0x0A: "", 0x0B: "", 0x0C: "uu"}
_OPERANDS |= {0x0D: "u", 0x0E: "u", 0x0F: "b", 0x10: "ub", 0x11: "us", 0x12: "us", 0x13: "s", 0x14: "uu"}
_OPERANDS |= {0x15: "us", 0x16: "ub", 0x2E: "u", 0x2F: "uu"}
_ADVANCE_WIDTHS = {0x02: 1, 0x03: 2, 0x04: 4}


def find_last_rule_change(instructions: bytes) -> int:
    """Return the function offset from which `instructions` change no unwind rule, or -1 if that is unknown."""
    cursor, location = Cursor(instructions), 0
    while cursor.position < len(instructions):
        opcode = cursor.read_byte()
        if opcode >> 6 == 1:
            location += opcode & 0x3F
        elif opcode in _ADVANCE_WIDTHS:
            location += cursor.read_uint(_ADVANCE_WIDTHS[opcode])
        elif opcode < 0x40 and opcode not in _OPERANDS:
            return -1
        else:
            for operand in _OPERANDS.get(opcode, "u" if opcode >> 6 == 2 else ""):
                number = cursor.read_uleb()
                cursor.read_bytes(number if operand == "b" else 0)
    return location
