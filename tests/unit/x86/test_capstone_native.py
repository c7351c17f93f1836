"""The private capstone bindings agree with the public interface."""

import random

import pytest
from support import ROOT

from aslp_rewrite.x86.capstone_native import decode_instruction, decode_sizes, open_decoder

CODE = random.Random(0).randbytes(2000)


@pytest.mark.parametrize("word_size", [4, 8])
def test_sizes_match_the_public_interface(word_size):
    decoder = open_decoder(word_size, skip_data=True)
    assert decode_sizes(decoder, CODE).tolist() == [size for _, size, _, _ in decoder.disasm_lite(CODE, 0)]


@pytest.mark.parametrize("word_size", [4, 8])
def test_instructions_match_the_public_interface(word_size):
    decoder = open_decoder(word_size, detail=True)
    for code in (CODE[offset : offset + 15] for offset in range(len(CODE))):
        expected = [
            (i.id, i.size, i.op_str.encode(), i.modrm, i.modrm_offset, i.disp_offset, i.imm_offset)
            for i in decoder.disasm(code, 0, 1)
        ]
        assert [decode_instruction(decoder, code)] == (expected or [None])


def test_no_other_module_uses_the_private_bindings():
    users = [path.name for path in (ROOT / "aslp_rewrite").rglob("*.py") if "capstone._" in path.read_text()]
    assert users == ["capstone_native.py"]
