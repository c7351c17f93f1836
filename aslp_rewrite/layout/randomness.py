"""A cryptographic random number generator, so that leaked addresses do not predict the others."""

import hashlib
import os

import numpy as np

from aslp_rewrite.util.arrays import AnyArray, Int64Array, to_int64


class RandomStream:
    """SHAKE-256 in counter mode. A seed gives the same numbers on every Python and numpy."""

    def __init__(self, seed: int | None) -> None:
        self._key = os.urandom(32) if seed is None else b"aslp-rewrite seed %d" % seed
        self._draw_count = 0

    def _draw_words(self, count: int) -> AnyArray:
        self._draw_count += 1
        return np.frombuffer(hashlib.shake_256(self._key + b" draw %d" % self._draw_count).digest(8 * count), "<u8")

    def draw_below(self, limit: int) -> int:
        return int(self._draw_words(1)[0]) % limit

    def draw_sorted_below(self, limit: int, count: int) -> Int64Array:
        """Return `count` numbers in [0, limit), sorted."""
        return np.sort(to_int64(self._draw_words(count) % np.uint64(limit)))

    def draw_permutation(self, count: int) -> Int64Array:
        # The index in the low bits makes the keys distinct, so every sorting method agrees.
        bits = np.uint64(count.bit_length())
        keys = self._draw_words(count) << bits | np.arange(count, dtype=np.uint64)
        return to_int64(np.sort(keys) & np.uint64((1 << count.bit_length()) - 1))
