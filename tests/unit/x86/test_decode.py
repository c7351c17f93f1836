"""The cached instruction decoder agrees with capstone."""

import itertools

import capstone
import numpy as np
import pytest

from aslp_rewrite.util.arrays import to_int64
from aslp_rewrite.x86.decode import Decoder


@pytest.mark.parametrize("word_size", [4, 8])
def test_cached_decoding_gives_capstones_instruction_boundaries(word_size):
    """Random bytes, and bytes drawn from common prefixes and opcodes, in many short ranges and a few long ones."""
    rng = np.random.default_rng(word_size)
    common = np.frombuffer(bytes.fromhex("0f0f48494c4166f3f267c4c5628b898d83c7ff0504242544e8"), np.uint8)
    code = np.where(rng.random(60000) < 0.5, rng.choice(common, 60000), rng.integers(0, 256, 60000)).astype(np.uint8)
    boundaries = [*range(0, 40000, 80), 50000, 60000]
    kinds = np.zeros(len(code), np.uint8)
    Decoder(word_size).decode(code, 0, to_int64(boundaries), kinds)
    reference = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64 if word_size == 8 else capstone.CS_MODE_32)
    reference.skipdata = True
    expected = [
        row[0]
        for start, end in itertools.pairwise(boundaries)
        for row in reference.disasm_lite(code[start:end].tobytes(), start)
    ]
    assert np.flatnonzero(kinds).tolist() == expected
