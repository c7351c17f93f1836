"""The formula and field width of each relocation type of the i386 and x86-64 psABIs."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from aslp_rewrite.util.arrays import AnyArray, Int64Array


class Formula(IntEnum):
    """How a static relocation is computed, in the psABIs' notation. The linker may relax the GOT and TLS forms."""

    UNKNOWN = 0
    CONSTANT = 1  # holds no address: a size, a thread-local offset, or a marker
    ABSOLUTE = 2  # S + A
    PC_RELATIVE = 3  # S + A - P, or L + A - P
    GOT_RELATIVE = 4  # S + A - GOT, or L + A - GOT
    GOT_FROM_PC = 5  # GOT + A - P
    SLOT_FROM_PC = 6  # G + GOT + A - P
    SLOT_FROM_GOT = 7  # G + A
    TLS_SLOT = 8  # a thread-local variable's GOT slot
    TLS_DESCRIPTOR = 9  # the same, as the argument of a descriptor's function
    TLS_CALL_SLOT = 10  # the same, as the argument of a call to __tls_get_addr that follows
    TLS_SLOT_ADDRESS = 11  # the same, by absolute address
    NARROW = 12  # 8 or 16 bits, too few for an address that moves


class DynamicKind(IntEnum):
    """What the dynamic loader does for a relocation type."""

    UNKNOWN = 0
    NONE = 1
    SYMBOLIC = 2  # the loader looks the symbol up
    RELATIVE = 3
    IRELATIVE = 4
    JUMP_SLOT = 5
    COPY = 6
    TLS_OFFSET = 7
    TLS_PAIR = 8  # one of two GOT words that must stay adjacent
    PC_RELATIVE = 9


class RelocationType(NamedTuple):
    name: str
    formula: Formula = Formula.UNKNOWN
    width: int = 4
    dynamic: DynamicKind = DynamicKind.UNKNOWN
    unsigned: bool = False


_F, _D = Formula, DynamicKind

X86_64 = {
    0: RelocationType("R_X86_64_NONE", _F.CONSTANT, dynamic=_D.NONE),
    1: RelocationType("R_X86_64_64", _F.ABSOLUTE, 8, _D.SYMBOLIC),
    2: RelocationType("R_X86_64_PC32", _F.PC_RELATIVE, dynamic=_D.PC_RELATIVE),
    3: RelocationType("R_X86_64_GOT32", _F.SLOT_FROM_GOT),
    4: RelocationType("R_X86_64_PLT32", _F.PC_RELATIVE),
    5: RelocationType("R_X86_64_COPY", dynamic=_D.COPY),
    6: RelocationType("R_X86_64_GLOB_DAT", dynamic=_D.SYMBOLIC),
    7: RelocationType("R_X86_64_JUMP_SLOT", dynamic=_D.JUMP_SLOT),
    8: RelocationType("R_X86_64_RELATIVE", dynamic=_D.RELATIVE),
    9: RelocationType("R_X86_64_GOTPCREL", _F.SLOT_FROM_PC),
    10: RelocationType("R_X86_64_32", _F.ABSOLUTE, dynamic=_D.SYMBOLIC, unsigned=True),
    11: RelocationType("R_X86_64_32S", _F.ABSOLUTE),
    12: RelocationType("R_X86_64_16", _F.NARROW),
    13: RelocationType("R_X86_64_PC16", _F.NARROW),
    14: RelocationType("R_X86_64_8", _F.NARROW),
    15: RelocationType("R_X86_64_PC8", _F.NARROW),
    16: RelocationType("R_X86_64_DTPMOD64", dynamic=_D.TLS_PAIR),
    17: RelocationType("R_X86_64_DTPOFF64", _F.CONSTANT, dynamic=_D.TLS_PAIR),
    18: RelocationType("R_X86_64_TPOFF64", _F.CONSTANT, dynamic=_D.TLS_OFFSET),
    19: RelocationType("R_X86_64_TLSGD", _F.TLS_CALL_SLOT),
    20: RelocationType("R_X86_64_TLSLD", _F.TLS_CALL_SLOT),
    21: RelocationType("R_X86_64_DTPOFF32", _F.CONSTANT),
    22: RelocationType("R_X86_64_GOTTPOFF", _F.TLS_SLOT),
    23: RelocationType("R_X86_64_TPOFF32", _F.CONSTANT),
    24: RelocationType("R_X86_64_PC64", _F.PC_RELATIVE, 8),
    25: RelocationType("R_X86_64_GOTOFF64", _F.GOT_RELATIVE, 8),
    26: RelocationType("R_X86_64_GOTPC32", _F.GOT_FROM_PC),
    27: RelocationType("R_X86_64_GOT64", _F.SLOT_FROM_GOT, 8),
    28: RelocationType("R_X86_64_GOTPCREL64", _F.SLOT_FROM_PC, 8),
    29: RelocationType("R_X86_64_GOTPC64", _F.GOT_FROM_PC, 8),
    30: RelocationType("R_X86_64_GOTPLT64", _F.SLOT_FROM_GOT, 8),
    31: RelocationType("R_X86_64_PLTOFF64", _F.GOT_RELATIVE, 8),
    32: RelocationType("R_X86_64_SIZE32", _F.CONSTANT, dynamic=_D.SYMBOLIC),
    33: RelocationType("R_X86_64_SIZE64", _F.CONSTANT, dynamic=_D.SYMBOLIC),
    34: RelocationType("R_X86_64_GOTPC32_TLSDESC", _F.TLS_DESCRIPTOR),
    35: RelocationType("R_X86_64_TLSDESC_CALL", _F.CONSTANT),
    36: RelocationType("R_X86_64_TLSDESC", dynamic=_D.TLS_PAIR),
    37: RelocationType("R_X86_64_IRELATIVE", dynamic=_D.IRELATIVE),
    41: RelocationType("R_X86_64_GOTPCRELX", _F.SLOT_FROM_PC),
    42: RelocationType("R_X86_64_REX_GOTPCRELX", _F.SLOT_FROM_PC),
    43: RelocationType("R_X86_64_CODE_4_GOTPCRELX", _F.SLOT_FROM_PC),
    44: RelocationType("R_X86_64_CODE_4_GOTTPOFF", _F.TLS_SLOT),
    45: RelocationType("R_X86_64_CODE_4_GOTPC32_TLSDESC", _F.TLS_DESCRIPTOR),
    46: RelocationType("R_X86_64_CODE_5_GOTPCRELX", _F.SLOT_FROM_PC),
    47: RelocationType("R_X86_64_CODE_5_GOTTPOFF", _F.TLS_SLOT),
    48: RelocationType("R_X86_64_CODE_5_GOTPC32_TLSDESC", _F.TLS_DESCRIPTOR),
    49: RelocationType("R_X86_64_CODE_6_GOTPCRELX", _F.SLOT_FROM_PC),
    50: RelocationType("R_X86_64_CODE_6_GOTTPOFF", _F.TLS_SLOT),
    51: RelocationType("R_X86_64_CODE_6_GOTPC32_TLSDESC", _F.TLS_DESCRIPTOR),
}

I386 = {
    0: RelocationType("R_386_NONE", _F.CONSTANT, dynamic=_D.NONE),
    1: RelocationType("R_386_32", _F.ABSOLUTE, dynamic=_D.SYMBOLIC),
    2: RelocationType("R_386_PC32", _F.PC_RELATIVE, dynamic=_D.PC_RELATIVE),
    3: RelocationType("R_386_GOT32", _F.SLOT_FROM_GOT),
    4: RelocationType("R_386_PLT32", _F.PC_RELATIVE),
    5: RelocationType("R_386_COPY", dynamic=_D.COPY),
    6: RelocationType("R_386_GLOB_DAT", dynamic=_D.SYMBOLIC),
    7: RelocationType("R_386_JMP_SLOT", dynamic=_D.JUMP_SLOT),
    8: RelocationType("R_386_RELATIVE", dynamic=_D.RELATIVE),
    9: RelocationType("R_386_GOTOFF", _F.GOT_RELATIVE),
    10: RelocationType("R_386_GOTPC", _F.GOT_FROM_PC),
    14: RelocationType("R_386_TLS_TPOFF", dynamic=_D.TLS_OFFSET),
    15: RelocationType("R_386_TLS_IE", _F.TLS_SLOT_ADDRESS),
    16: RelocationType("R_386_TLS_GOTIE", _F.TLS_SLOT),
    17: RelocationType("R_386_TLS_LE", _F.CONSTANT),
    18: RelocationType("R_386_TLS_GD", _F.TLS_CALL_SLOT),
    19: RelocationType("R_386_TLS_LDM", _F.TLS_CALL_SLOT),
    20: RelocationType("R_386_16", _F.NARROW),
    21: RelocationType("R_386_PC16", _F.NARROW),
    22: RelocationType("R_386_8", _F.NARROW),
    23: RelocationType("R_386_PC8", _F.NARROW),
    32: RelocationType("R_386_TLS_LDO_32", _F.CONSTANT),
    33: RelocationType("R_386_TLS_IE_32", _F.TLS_SLOT),
    34: RelocationType("R_386_TLS_LE_32", _F.CONSTANT),
    35: RelocationType("R_386_TLS_DTPMOD32", dynamic=_D.TLS_PAIR),
    36: RelocationType("R_386_TLS_DTPOFF32", _F.CONSTANT, dynamic=_D.TLS_PAIR),
    37: RelocationType("R_386_TLS_TPOFF32", dynamic=_D.TLS_OFFSET),
    38: RelocationType("R_386_SIZE32", _F.CONSTANT, dynamic=_D.SYMBOLIC),
    39: RelocationType("R_386_TLS_GOTDESC", _F.TLS_DESCRIPTOR),
    40: RelocationType("R_386_TLS_DESC_CALL", _F.CONSTANT),
    41: RelocationType("R_386_TLS_DESC", dynamic=_D.TLS_PAIR),
    42: RelocationType("R_386_IRELATIVE", dynamic=_D.IRELATIVE),
    43: RelocationType("R_386_GOT32X", _F.SLOT_FROM_GOT),
}

_TABLES = {4: I386, 8: X86_64}
_UNKNOWN = RelocationType("")


def get_type_attribute(word_size: int, types: Int64Array, attribute: str) -> AnyArray:
    """Return the `attribute` of RelocationType for each of the type numbers `types`."""
    table = _TABLES[word_size]
    column = np.array([getattr(table.get(number, _UNKNOWN), attribute) for number in range(max(table) + 2)], np.uint8)
    return column.take(types, mode="clip")


def get_type_name(word_size: int, number: int) -> str:
    return _TABLES[word_size].get(number, _UNKNOWN).name or f"type {number}"
