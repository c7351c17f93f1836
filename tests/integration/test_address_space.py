"""The default spread preserves the free address ranges of a program, and no refusal depends on the seed."""

import itertools
import json
import math
from collections import Counter

import numpy as np
import pytest
from support import CASES, FIXED, LLD, build_program, get_output, run_aslp, run_process

import aslp_rewrite
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.flags import get_link_flags
from aslp_rewrite.layout.assign import assign_addresses
from aslp_rewrite.layout.validate import validate_layout
from aslp_rewrite.options import Options
from aslp_rewrite.prepared_file import open_or_prepare
from aslp_rewrite.util.files import read_file

MIB = 1 << 20
EMPTY = "int value = 1; int main(void) { return 0; }"
MAP = """#include <stdlib.h>
#include <sys/mman.h>
void *volatile heap;
int main(void)
{
    heap = malloc(1);
    return mmap(0, (size_t)SIZE << 20, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | FLAG, -1, 0) == MAP_FAILED;
}"""


def generate_outputs(program, count, **options):
    aslp_rewrite.prepare(program)
    for seed in range(count):
        aslp_rewrite.rewrite(program, program.with_name("output"), seed, **options)
        yield program.with_name("output")


def read_loads(path):
    return ElfFile(read_file(path)[0]).loads


def count_unmapped_bytes(path):
    pairs = itertools.pairwise(read_loads(path))
    return 4096 * sum(upper.address // 4096 - (lower.end + 4095) // 4096 for lower, upper in pairs)


@pytest.mark.parametrize(
    ("source", "flags", "limit"),
    [
        (EMPTY, ["-shared", "-fPIC"], 64 << 10),
        (EMPTY + "char large[40 << 20];", ["-shared", "-fPIC"], 2 * MIB),
        (EMPTY, [], 16 * MIB),
        (EMPTY, ["-static-pie"], 0),
        ("extern char _end[]; char *volatile end; int main(void) { end = _end; }", FIXED, 0),
    ],
    ids=["library", "large-library", "pie", "static-pie", "uses-bound"],
)
def test_default_holes_are_limited(tmp_path, source, flags, limit):
    holes = [
        count_unmapped_bytes(output) for output in generate_outputs(build_program(tmp_path / "p", source, *flags), 20)
    ]
    assert limit // 3 <= max(holes) <= limit


def test_an_explicit_spread_may_exceed_the_default(tmp_path):
    library = build_program(tmp_path / "p", EMPTY, "-shared", "-fPIC")
    holes = [count_unmapped_bytes(output) for output in generate_outputs(library, 10, spread=256 * MIB)]
    assert 64 * MIB < max(holes) <= 256 * MIB


def test_static_glibc_does_not_count_as_using_the_bounds(tmp_path):
    assert (
        max(map(count_unmapped_bytes, generate_outputs(build_program(tmp_path / "p", EMPTY, "-static"), 3))) > 16 * MIB
    )


@pytest.mark.parametrize(
    "flags", [("-m32", "-DSIZE=3700", "-DFLAG=0"), ("-DSIZE=900", "-DFLAG=MAP_32BIT")], ids=["i386", "MAP_32BIT"]
)
def test_a_fixed_address_program_keeps_its_free_range(tmp_path, flags):
    outputs = generate_outputs(build_program(tmp_path / "p", MAP, *FIXED, *flags), 20)
    assert [run_process(output).returncode for output in outputs] == [0] * 20


def test_a_fixed_address_program_stays_below_the_map_32bit_range(tmp_path):
    ends = [read_loads(output)[-1].end for output in generate_outputs(build_program(tmp_path / "p", EMPTY, *FIXED), 20)]
    assert 1 << 29 < max(ends) < 1 << 30


@pytest.mark.parametrize("flags", [FIXED, (), ("-Wl,-z,now",), ("-fuse-ld=mold",)], ids=range(4))
def test_large_pages_keep_each_segment_address_modulo_p_align(tmp_path, flags):
    program = build_program(
        tmp_path / "p", CASES / "member_pointers.cc", "-Wl,-z,max-page-size=0x10000", *flags, compiler="g++"
    )
    expected, expected_output = (
        sorted((load.address % 0x10000, load.align) for load in read_loads(program)),
        get_output(program),
    )
    for output in generate_outputs(program, 5):
        assert sorted((load.address % 0x10000, load.align) for load in read_loads(output)) == expected
        assert get_output(output) == expected_output and run_aslp("verify", program, output).returncode == 0


@pytest.mark.parametrize("flags", [FIXED, ()], ids=["fixed", "pie"])
def test_an_array_beyond_the_code_models_reach_stays_last(tmp_path, flags):
    last = build_program(tmp_path / "last.o", "char large[3ul << 30];", "-c")
    source = "extern char large[]; volatile int a, b, c; int main(void) { return large[a + b + c]; }"
    program = build_program(tmp_path / "p", source, last, *flags)
    assert [run_process(output).returncode for output in generate_outputs(program, 10)] == [0] * 10


def test_a_file_at_the_limit_of_its_reach_is_refused_for_every_seed(tmp_path):
    last = build_program(tmp_path / "last.o", "int last;", "-c")
    source = "char large[0x7fb00000]; extern volatile int last; int main(void) { return large[last]; }"
    program = build_program(tmp_path / "p", source, last, *FIXED)
    for seed in range(10):
        with pytest.raises(aslp_rewrite.UnsupportedError, match="--padding 0"):
            aslp_rewrite.rewrite(program, tmp_path / "output", seed)
    assert [run_process(output).returncode for output in generate_outputs(program, 10, padding=0)] == [0] * 10


@pytest.mark.parametrize("spread", [None, 0, 1 << 32])
def test_layouts_of_an_lld_program_are_valid_for_any_padding(tmp_path, spread):
    program = build_program(tmp_path / "p", CASES / "over_aligned.c", "-msse2", *LLD)
    rewrite_map = open_or_prepare(read_file(program)[0]).rewrite_map
    for seed, padding in enumerate(range(0, 101, 5)):
        layout = assign_addresses(rewrite_map, Options(padding, spread), seed)
        validate_layout(rewrite_map, layout)
        assert layout.region_end.max() < 1 << (30 if spread is None else 31)


def measure_guess_bits(samples):
    """Guess each column's most frequent value in the first half of the rows, and score that on the second half."""
    training, scored = np.split(samples, 2)
    guesses = [Counter(column).most_common(1)[0][0] for column in training.T.tolist()]
    return -math.log2((scored == guesses).mean())


@pytest.mark.parametrize("flags", [(), get_link_flags()], ids=["ordinary", "exact"])
def test_inspect_reports_what_the_best_guess_achieves(tmp_path, flags):
    source = "".join(
        f"static long s{n}[{n % 3 + 1}] = {{1}}; long *get{n}(long x) {{ return s{n} + {'x * ' * (n % 5)}x; }}\n"
        for n in range(30)
    )
    library = build_program(tmp_path / "p", source, "-shared", "-fPIC", *flags)
    reported = json.loads(run_aslp("inspect", "--json", library).stdout)["bits"]
    rewrite_map = open_or_prepare(read_file(library)[0]).rewrite_map
    layouts = np.array([assign_addresses(rewrite_map, Options(), seed).address for seed in range(1500)])
    for kind, name in (("function", ".text"), ("object", ".data")):
        region = max((r for r in rewrite_map.regions if r.name == name), key=lambda r: r.end - r.start)
        samples = np.repeat(layouts[:, region.units], rewrite_map.units.member_count[region.units], axis=1)
        # A sample this small trains a guess that is somewhat worse than the best.
        assert -0.5 < measure_guess_bits(np.diff(samples)) - reported[kind]["given_neighbour"] < 1.5
        assert -0.7 < measure_guess_bits(samples) - reported[kind]["address"] < 2
