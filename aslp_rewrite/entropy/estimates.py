"""Entropy estimates from a few thousand samples of a distribution over billions of addresses.

A slot is one of the aligned addresses between the lowest and the highest that were seen.
"""

import math
from dataclasses import dataclass

import numpy as np

from aslp_rewrite.util.arrays import Int64Array, to_int64

CLASS_COUNT = 32
SIGNIFICANCE = 0.001


@dataclass(frozen=True)
class Uniformity:
    """Pearson's test over classes of slots. `peak` is the fullest class's count over its expected count."""

    chi_squared: float
    degrees_of_freedom: int
    p: float
    peak: float

    @property
    def rejected(self) -> bool:
        return self.p < SIGNIFICANCE


@dataclass(frozen=True)
class Estimate:
    """The tests are None for an address that never changed."""

    lowest: int
    highest: int
    alignment: int
    bits: float
    min_entropy: float
    high_bits: Uniformity | None
    low_bits: Uniformity | None

    @property
    def expected_guesses(self) -> float:
        """A lower bound on the mean guesses against a constant layout, when no address is tried twice."""
        return (math.pow(2, self.min_entropy) + 1) / 2


def find_alignment(addresses: Int64Array) -> int:
    """The largest power of two that divides every difference; 1 if there is none."""
    varying = int(np.bitwise_or.reduce(addresses - addresses.min()))
    return varying & -varying or 1


def compute_range_bits(addresses: Int64Array) -> float:
    """log2(range / alignment), counting both ends, so that one address has 0 bits and two neighbours have 1."""
    return math.log2(int(np.ptp(addresses)) // find_alignment(addresses) + 1)


def compute_distances(addresses: Int64Array, known: Int64Array) -> Int64Array:
    """Round `known` down to the alignment of `addresses`, since its lower bits would count as entropy."""
    alignment = find_alignment(addresses)
    return addresses - known // alignment * alignment


def compute_distance_bits(addresses: Int64Array, known: Int64Array) -> float:
    return compute_range_bits(compute_distances(addresses, known))


def estimate_entropy(addresses: Int64Array) -> Estimate:
    lowest, highest, alignment = int(addresses.min()), int(addresses.max()), find_alignment(addresses)
    if lowest == highest:
        return Estimate(lowest, highest, alignment, 0.0, 0.0, None, None)

    slots = (addresses - lowest) // alignment
    slot_count = (highest - lowest) // alignment + 1
    high, low = _test_high_bits(slots, slot_count), _test_low_bits(slots, slot_count)
    # In a narrow range both tests see the same bits, and a peak must not count twice.
    tests = [high, low] if slot_count >= CLASS_COUNT**2 else [high]
    entropy = math.log2(slot_count) - sum(math.log2(test.peak) for test in tests if test.rejected)
    entropy = _clamp_entropy_by_repeats(addresses, min(entropy, _count_varying_bits(addresses)))
    return Estimate(lowest, highest, alignment, compute_range_bits(addresses), max(entropy, 0.0), high, low)


def compute_chi_squared_tail(statistic: float, degrees_of_freedom: int) -> float:
    """The probability of at least `statistic`. For integer degrees of freedom it is a finite sum."""
    if statistic <= 0:
        return 1.0
    half, odd = statistic / 2, degrees_of_freedom % 2
    powers = (step + odd / 2 for step in range(degrees_of_freedom // 2))
    terms = (math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(1.0, odd * math.erfc(math.sqrt(half)) + sum(terms))


def _test_high_bits(slots: Int64Array, slot_count: int) -> Uniformity:
    classes = min(CLASS_COUNT, slot_count)
    edges = to_int64([slot_count * index // classes for index in range(classes + 1)])
    return _run_pearson_test(to_int64(np.searchsorted(edges, slots, side="right") - 1), np.diff(edges))


def _test_low_bits(slots: Int64Array, slot_count: int) -> Uniformity:
    classes = min(CLASS_COUNT, slot_count)
    return _run_pearson_test(
        slots % classes, to_int64([len(range(index, slot_count, classes)) for index in range(classes)])
    )


def _run_pearson_test(class_of_sample: Int64Array, slots_in_class: Int64Array) -> Uniformity:
    observed = np.bincount(class_of_sample, minlength=len(slots_in_class))
    expected = slots_in_class / slots_in_class.sum() * len(class_of_sample)
    statistic, degrees_of_freedom = float(((observed - expected) ** 2 / expected).sum()), len(slots_in_class) - 1
    return Uniformity(
        statistic,
        degrees_of_freedom,
        compute_chi_squared_tail(statistic, degrees_of_freedom),
        float((observed / expected).max()),
    )


def _count_varying_bits(addresses: Int64Array) -> int:
    """Counted unsigned, since a distance can be negative."""
    return int(np.bitwise_or.reduce(addresses ^ addresses[0]).astype(np.uint64)).bit_count()


def _clamp_entropy_by_repeats(addresses: Int64Array, entropy: float) -> float:
    """If an address recurs significantly more often than `entropy` predicts, use its observed frequency."""
    count, repeats = len(addresses), int(np.unique(addresses, return_counts=True)[1].max())
    log2_probability = math.log2(math.comb(count, repeats)) - entropy * (repeats - 1)
    return min(entropy, math.log2(count / repeats)) if log2_probability < math.log2(SIGNIFICANCE) else entropy
