"""The conversion between the thunk table and instruction edits."""

import pytest

from aslp_rewrite.edits.thunks import THUNK_SIZE, Thunks, build_thunk_edits, extract_thunks
from aslp_rewrite.util.arrays import to_int64
from aslp_rewrite.x86.assemble import assemble_near_jump

NEAR_JUMP = b"\xe9\0\0\0\0"
UNIT_STARTS = to_int64([0x100, 0x200, 0x900])
THUNKS = Thunks(*to_int64([[0, 0x111, 0x120, 0x200, 1, 0x90C, 0x25], [1, 0x203, 0x204, 0x100, 0, 0, 0]]).T)


@pytest.mark.parametrize("word_size", [4, 8])
def test_keystone_assembles_the_near_jump(word_size):
    assert assemble_near_jump(word_size) == NEAR_JUMP and len(NEAR_JUMP) == THUNK_SIZE


def test_a_thunk_patches_the_short_jump_the_function_end_and_the_fde():
    patches, references, contents = build_thunk_edits(THUNKS, NEAR_JUMP, UNIT_STARTS)
    rows = zip(patches.unit, patches.address, patches.contents_offset, patches.size, strict=True)
    assert [(unit, address, contents[offset:][:size].tobytes()) for unit, address, offset, size in rows] == [
        (0, 0x111, b"\x0e"),
        (0, 0x120, NEAR_JUMP),
        (2, 0x90C, b"\x25\0\0\0"),
        (1, 0x203, b"\0"),
        (1, 0x204, NEAR_JUMP),
    ]
    assert (references.patch.tolist(), references.field_address.tolist()) == ([1, 4], [0x121, 0x205])


@pytest.mark.parametrize("count", [0, 1, 2])
def test_thunks_round_trip(count):
    thunks, near_jump = extract_thunks(build_thunk_edits(THUNKS[:count], NEAR_JUMP, UNIT_STARTS), UNIT_STARTS)
    assert to_int64(thunks.get_columns()).tolist() == to_int64(THUNKS[:count].get_columns()).tolist()
    assert near_jump == (NEAR_JUMP if count else b"")


def test_a_modified_edit_is_not_a_thunk():
    edits = build_thunk_edits(THUNKS, NEAR_JUMP, UNIT_STARTS)
    edits.patches.size[0] = 2
    with pytest.raises(ValueError, match="not thunks"):
        extract_thunks(edits, UNIT_STARTS)
