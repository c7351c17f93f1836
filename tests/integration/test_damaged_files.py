"""Randomly corrupted files raise only AslpError, in `rewrite` and in both arguments of `verify`."""

import random
from collections import Counter

import pytest
from fuzzing import build_samples, fuzz_rewrite, fuzz_verify_original, fuzz_verify_rewritten


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return build_samples(tmp_path_factory.mktemp("samples"))


def count_results(fuzzer, samples, directory, count):
    rng = random.Random(1)
    return Counter(fuzzer(rng.choice(samples), rng, directory) for _ in range(count))


def test_rewrite_refuses_or_rewrites_a_corrupted_file(samples, tmp_path):
    results = count_results(fuzz_rewrite, samples, tmp_path, 250)
    assert results["refused"] > 25 and results["rewritten"] > 10


@pytest.mark.parametrize("fuzzer", [fuzz_verify_original, fuzz_verify_rewritten])
def test_verify_refuses_or_compares_a_corrupted_file(samples, tmp_path, fuzzer):
    results = count_results(fuzzer, samples, tmp_path, 150)
    assert results["refused"] > 10 and results["differs"] + results["matches"] > 10
