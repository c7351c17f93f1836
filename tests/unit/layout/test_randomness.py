"""The seeded random number generator."""

from aslp_rewrite.layout.randomness import RandomStream


def test_a_seed_gives_a_fixed_permutation():
    assert RandomStream(1).draw_permutation(8).tolist() == [4, 6, 1, 0, 5, 7, 2, 3]
