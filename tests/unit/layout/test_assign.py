"""Address assignment gives a valid layout for every seed and option."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from aslp_rewrite.elf import constants as c
from aslp_rewrite.layout.assign import assign_addresses
from aslp_rewrite.layout.program_headers import build_program_headers
from aslp_rewrite.layout.validate import validate_layout
from aslp_rewrite.options import Options

seeds = st.integers(0, 2**64)


@given(seeds, st.floats(0, 100), st.none() | st.integers(0, 2**32))
def test_every_layout_is_valid(rewrite_map, seed, padding, spread):
    layout = assign_addresses(rewrite_map, Options(padding, spread), seed)
    validate_layout(rewrite_map, layout)
    loads = [segment for segment in build_program_headers(rewrite_map, layout)[0] if segment.type == c.PT_LOAD]
    assert loads[0].offset == 0 and loads[-1].end < 1 << (30 if spread is None else 31)
    assert loads[0].address >= 0x10000 if rewrite_map.header.is_fixed_address else loads[0].address == 0
    for lower, upper in itertools.pairwise(loads):
        assert (lower.end - 1) // c.PAGE < upper.address // c.PAGE and (upper.address - upper.offset) % upper.align == 0
    if rewrite_map.header.is_library and spread is None and padding <= 2:
        assert loads[-1].end - rewrite_map.regions[-1].end <= 64 << 10
