"""Every use of capstone's private ctypes bindings.

Its public Python objects cost twenty times as much as the decoding itself, so these functions read the C structures.
tests/unit/x86/test_capstone_native.py compares them with the public interface.
"""

import ctypes
from typing import NamedTuple

import capstone
import numpy as np

from aslp_rewrite.util.arrays import Int64Array, to_int64

_SIZE_FIELD = np.dtype(
    {
        "names": ["size"],
        "formats": ["<u2"],
        "offsets": [capstone._cs_insn.size.offset],
        "itemsize": ctypes.sizeof(capstone._cs_insn),
    }
)


class DecodedInstruction(NamedTuple):
    """An offset is 0 if the instruction has no such field."""

    id: int  # an X86_INS_* constant
    size: int
    operand_text: bytes
    modrm: int
    modrm_offset: int
    displacement_offset: int
    immediate_offset: int


def open_decoder(word_size: int, *, detail: bool = False, skip_data: bool = False) -> capstone.Cs:
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64 if word_size == 8 else capstone.CS_MODE_32)
    if detail:
        decoder.detail = True
    if skip_data:
        decoder.skipdata = True
    return decoder


def decode_sizes(decoder: capstone.Cs, code: bytes) -> Int64Array:
    """Return the size of each instruction in `code`, which is not empty. `decoder` needs `skip_data`."""
    array = ctypes.POINTER(capstone._cs_insn)()
    count = capstone._cs.cs_disasm(decoder.csh, code, len(code), 0, 0, ctypes.byref(array))
    if not count:
        raise MemoryError
    memory = (ctypes.c_char * (count * _SIZE_FIELD.itemsize)).from_address(ctypes.addressof(array.contents))
    sizes = to_int64(np.frombuffer(memory, _SIZE_FIELD)["size"])
    capstone._cs.cs_free(array, count)
    return sizes


def decode_instruction(decoder: capstone.Cs, code: bytes) -> DecodedInstruction | None:
    """Return the first instruction of `code`, or None if it is invalid. `decoder` needs `detail`."""
    array = ctypes.POINTER(capstone._cs_insn)()
    if not capstone._cs.cs_disasm(decoder.csh, code, len(code), 0, 1, ctypes.byref(array)):
        return None
    raw = array[0]
    detail = raw.detail[0].arch.x86
    encoding = detail.encoding
    instruction = DecodedInstruction(
        raw.id, raw.size, raw.op_str, detail.modrm, encoding.modrm_offset, encoding.disp_offset, encoding.imm_offset
    )
    capstone._cs.cs_free(array, 1)
    return instruction
