"""A rel8 jump to another function is redirected through a thunk."""

import pytest

SHORT_JUMP = """
function source; nop; .byte 0xeb, target - . - 1; end source
function target; call filler; ret; end target
function filler; .fill 300, 1, 0x50; ret; end filler
"""


def find_thunk(output):
    jump = output.addresses["source"] + 1
    assert output.read_bytes(jump, 1) == b"\xeb"
    return jump + 2 + output.read_integer(jump + 1, 1)


@pytest.mark.parametrize("architecture", ["-m64", "-m32"])
def test_a_short_jump_reaches_its_target_through_a_thunk(link, architecture):
    outputs = link(SHORT_JUMP, architecture, "-no-pie").emit_outputs()
    for output in outputs:
        thunk = find_thunk(output)
        assert output.read_bytes(thunk, 1) == b"\xe9"
        assert thunk + 5 + output.read_integer(thunk + 1) == output.addresses["target"]
    assert any(abs(output.addresses["target"] - output.addresses["source"]) > 128 for output in outputs)


def test_the_fde_of_the_function_covers_its_thunk(link):
    for output in link(SHORT_JUMP).emit_outputs():
        start = output.addresses["source"]
        [size] = [fde["address_range"] for fde in output.list_fdes() if fde["initial_location"] == start]
        assert start + size == find_thunk(output) + 5
