"""RELR encoding."""

from hypothesis import given
from hypothesis import strategies as st

from aslp_rewrite.elf.relocations import decode_relr, encode_relr
from aslp_rewrite.util.arrays import to_int64


@given(st.sets(st.integers(1, 3000)), st.sampled_from([4, 8]), st.sampled_from([2, 8]))
def test_relr_round_trips(indices, word_size, step):
    field_addresses = to_int64(sorted(indices)) * step
    assert (
        decode_relr(encode_relr(field_addresses, word_size, field_addresses % 7 == 0)).tolist()
        == field_addresses.tolist()
    )
