"""Shuffling and packing of units within one section."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aslp_rewrite.layout.packing import Blocks, shuffle_blocks
from aslp_rewrite.layout.randomness import RandomStream
from aslp_rewrite.util.arrays import to_int64

seeds = st.integers(0, 2**64)


@given(
    st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 300), st.integers(0, 12)), min_size=1, max_size=200),
    st.integers(0, 9999),
    seeds,
)
def test_shuffled_pieces_are_disjoint_and_aligned(rows, budget, seed):
    residue, size, log2_alignment = to_int64(rows).T
    offsets, end = shuffle_blocks(Blocks(residue, size, 1 << log2_alignment), budget, RandomStream(seed))
    assert len(offsets) == len(rows) and ((offsets - residue) % (1 << log2_alignment) == 0).all()
    spans = sorted(zip(offsets.tolist(), (offsets + size).tolist(), strict=True))
    assert spans[0][0] >= 0 and spans[-1][1] == end
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))


@given(st.lists(st.integers(1, 200), min_size=2, max_size=6), st.integers(1, 20), seeds)
def test_neighbours_in_a_small_section_never_keep_their_distance(sizes, budget, seed):
    size = to_int64(sizes)
    aligned_size = -(-size // 16) * 16
    start = np.cumsum(aligned_size) - aligned_size
    offsets, _ = shuffle_blocks(Blocks(start, size, np.full(len(size), 16)), budget, RandomStream(seed))
    assert (np.diff(offsets) != np.diff(start)).all()


def test_incidental_alignment_adds_under_3_percent():
    size = 16 * np.random.default_rng(1).integers(1, 40, 20000)
    start = 4096 + np.cumsum(size) - size
    _, end = shuffle_blocks(
        Blocks(start, size, np.minimum(start & -start, 4096)), int(size.sum() * 0.02), RandomStream(1)
    )
    assert end < size.sum() * 1.03
