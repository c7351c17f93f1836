"""Corrupts real files, mostly in their tables, and passes them to `rewrite` and `verify`.

For a long run: python tests/fuzzing.py COUNT SEED. Each input that fails is saved in the working directory.
"""

import random
import resource
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support import CASES, FIXED, LLD, build_program

import aslp_rewrite
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.util.files import read_file
from aslp_rewrite.verify.compare import verify

EXTREMES = [0, 1, 0x7F, 0x80, 0xFF, 0xFFFF, 0x7FFFFFFF, 0xFFFFFFFF, 1 << 40, (1 << 63) - 1, (1 << 64) - 1]
CORRUPTED_NAME = "corrupted"
TIMEOUT_SECONDS = 10


class Sample(NamedTuple):
    """An intact input, and an output of it that `verify` accepts."""

    original: Path
    rewritten: Path


def build_samples(directory):
    """Return samples whose originals are three linker outputs, a prepared file and a permuted file."""
    paths = [
        build_program(directory / "relr", CASES / "relr.c", "-g", "-Wl,-z,pack-relative-relocs"),
        build_program(directory / "throw", CASES / "cold_exceptions.cc", "-m32", "-gdwarf-4", *FIXED, compiler="g++"),
        build_program(directory / "tls", CASES / "tls_relaxation.c", "-fPIC", "-g", *LLD, compiler="clang-19"),
        directory / "prepared",
        directory / "permuted",
    ]
    aslp_rewrite.prepare(paths[1], paths[3])
    aslp_rewrite.rewrite(paths[0], paths[4], 1, strip_debug=True)
    samples = [Sample(path, path.with_suffix(".rewritten")) for path in paths]
    for sample in samples:
        aslp_rewrite.rewrite(*sample, 2)
    return samples


def corrupt_elf(elf, rng):
    """Return the bytes of `elf`, truncated or with up to six fields overwritten."""
    data = bytearray(elf.data)
    if rng.random() < 0.08:
        return data[: rng.randrange(len(data))]
    table_offset = int(elf.header["shoff"])
    ranges = [(0, 64), *[(64, 700)] * 4, *[(table_offset, len(data) - table_offset)] * 12]
    ranges += [(s.offset, s.size) for s in elf.sections if s.file_size for _ in range(8 if s.name == ".aslp" else 1)]
    for _ in range(rng.choice([1, 1, 2, 6])):
        start, size = rng.choice(ranges)
        width = rng.choice([1, 1, 2, 4, 8])
        offset = min((start + rng.randrange(size)) // width * width, len(data) - width)
        value = rng.choice([rng.getrandbits(64), rng.choice(EXTREMES), data[offset] ^ 1 << rng.randrange(8)])
        data[offset : offset + width] = (value % (1 << 8 * width)).to_bytes(width, "little")
    return data


def write_corrupted_copy(path, rng, directory):
    copy = directory / CORRUPTED_NAME
    copy.write_bytes(corrupt_elf(ElfFile(read_file(path)[0]), rng))
    return copy


def assert_valid_refusal(error):
    assert error.path and "\n" not in str(error), error
    assert "out of memory" not in error.cause and "internal error" not in error.cause, error


def fuzz_rewrite(sample, rng, directory):
    """Rewrite a corrupted copy of `sample.original`. Any exception but an AslpError propagates."""
    output = directory / "output"
    output.unlink(missing_ok=True)
    try:
        aslp_rewrite.rewrite(write_corrupted_copy(sample.original, rng, directory), output, 1)
    except aslp_rewrite.AslpError as error:
        assert_valid_refusal(error)
        assert not output.exists()
        return "refused"
    aslp_rewrite.rewrite(output, output, 2)
    return "rewritten"


def classify_verdict(original, rewritten):
    try:
        return "differs" if verify(original, rewritten).differences else "matches"
    except aslp_rewrite.AslpError as error:
        assert_valid_refusal(error)
        return "refused"


def fuzz_verify_original(sample, rng, directory):
    return classify_verdict(write_corrupted_copy(sample.original, rng, directory), sample.rewritten)


def fuzz_verify_rewritten(sample, rng, directory):
    return classify_verdict(sample.original, write_corrupted_copy(sample.rewritten, rng, directory))


def raise_timeout(*_):
    # TimeoutError is an OSError, which the product would convert to an AslpError.
    raise SystemError(f"exceeded {TIMEOUT_SECONDS} s")


def main(count, seed):
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
    signal.signal(signal.SIGALRM, raise_timeout)
    rng, results = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        samples = build_samples(directory)
        for index in range(count):
            for fuzzer in (fuzz_rewrite, fuzz_verify_original, fuzz_verify_rewritten):
                sample = rng.choice(samples)
                signal.alarm(TIMEOUT_SECONDS)
                try:
                    result = fuzzer(sample, rng, directory)
                except Exception as error:
                    result = "failed"
                    saved = shutil.copy(directory / CORRUPTED_NAME, f"{fuzzer.__name__}-{seed}-{index}")
                    print(f"{saved} (from {sample.original.name}): {error!r}")
                signal.alarm(0)
                results[fuzzer.__name__, result] += 1
    for (name, result), result_count in sorted(results.items()):
        print(f"{name}: {result_count} {result}")
    return int(any(result == "failed" for _, result in results))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
