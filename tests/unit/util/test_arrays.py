"""Array helpers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aslp_rewrite.util.arrays import copy_ranges, to_int64


@given(st.lists(st.integers(0, 700) | st.sampled_from([255, 256, 257, 1 << 19, 600_000]), max_size=20))
def test_copy_ranges_writes_only_the_given_ranges(sizes):
    size = to_int64(sizes)
    start, destination_start = np.cumsum(size) - size, np.cumsum(size + 1) - size
    source = np.random.default_rng(1).integers(1, 256, size.sum(), np.uint8)
    destination = np.zeros(size.sum() + len(size), np.uint8)
    copy_ranges(destination, destination_start, source, start, size)
    assert np.array_equal(destination, np.insert(source, start, 0))
