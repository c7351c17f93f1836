"""The entropy of layouts, and the free address ranges and boundary symbols that they preserve."""

import itertools
import json
import math
import re
from collections import Counter

import pytest
from support import (
    CASES,
    FIXED,
    LLD,
    PROGRAMS,
    assert_refused,
    build_program,
    compute_separated_fraction,
    get_output,
    read_symbol_addresses,
    run_aslp,
)

import aslp_rewrite
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.flags import get_link_flags
from aslp_rewrite.util.files import read_file

ADDRESSES = """#include <stdio.h>
int number = 1;
#define F(n) __attribute__((noinline)) int f##n(void) { return number + n; }
F(0) F(1) F(2) F(3)
int main(void) { printf("%lu %lu %lu %lu %lu\\n", (long)&number, (long)f0, (long)f1, (long)f2, (long)f3); }
"""
LARGE_ALLOCATIONS = """#include <sys/mman.h>
#include <unistd.h>
int main(void)
{
    return sbrk(256 << 20) == (void *)-1 || mmap(0, 1 << 30, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
}
"""
BOUNDS = """extern char __data_start[], _edata[], __bss_start[], _end[], __executable_start[], etext[];
int data[100] = {1}, other = 2, zeroed[5000], more;
static int inside(void *address, void *low, void *high) { return address >= low && address < high; }
int (*volatile check)(void *, void *, void *) = inside;
int main(void)
{
    for (volatile char *byte = __data_start; byte < _end; byte++)
        *byte;
    return !(check(data, __data_start, _edata) && check(&other, __data_start, _edata) &&
             check(zeroed, __bss_start, _end) && check(&more, __bss_start, _end) &&
             check(main, __executable_start, END) && check(inside, __executable_start, END));
}
"""


def generate_outputs(program, count, **options):
    aslp_rewrite.prepare(program)
    for seed in range(count):
        aslp_rewrite.rewrite(program, program.with_name("out"), seed, **options)
        yield program.with_name("out")


def compute_range_bits(values):
    return math.log2((max(values) - min(values)) / math.gcd(*(value - values[0] for value in values)))


@pytest.mark.parametrize("flags", [FIXED, ("-m32", *FIXED), ()], ids=["fixed", "fixed-32", "pie"])
def test_addresses_vary_widely_and_order_is_uniform(tmp_path, flags):
    samples = [
        [int(number) for number in get_output(output).split()]
        for output in generate_outputs(build_program(tmp_path / "p", ADDRESSES, *flags), 200)
    ]
    assert compute_range_bits([sample[0] - sample[1] for sample in samples]) >= 19.5
    if flags:
        # Functions are aligned to 16 bytes, below 1 GiB on x86-64 and below 128 MiB on i386.
        assert min(
            compute_range_bits([sample[0] for sample in samples]), compute_range_bits([sample[1] for sample in samples])
        ) >= (22.9 if "-m32" in flags else 25.9)
        assert 60 < sum(sample[0] < sample[1] for sample in samples) < 140
    orders, expected = (
        Counter(tuple(sorted(range(1, 5), key=sample.__getitem__)) for sample in samples),
        len(samples) / 24,
    )
    # The 0.1% point of chi-squared with 23 degrees of freedom.
    assert sum((orders[order] - expected) ** 2 / expected for order in itertools.permutations(range(1, 5))) < 49.7


def test_i386_keeps_address_space_for_its_heap_and_a_large_mapping(tmp_path):
    assert [
        get_output(output)
        for output in generate_outputs(build_program(tmp_path / "p", LARGE_ALLOCATIONS, "-m32", *FIXED), 200)
    ] == [""] * 200


@pytest.mark.parametrize("end", ["etext", "_end"])
@pytest.mark.parametrize(
    "flags", [FIXED, ("-m32",), LLD, ("-fuse-ld=gold",), ("-fuse-ld=mold",), get_link_flags()], ids=range(6)
)
def test_boundary_symbols_enclose_the_same_objects(tmp_path, flags, end):
    assert [
        get_output(output)
        for output in generate_outputs(build_program(tmp_path / "p", BOUNDS, f"-DEND={end}", *flags), 8)
    ] == [""] * 8


def test_a_dynamic_loader_gets_no_holes(tmp_path):
    loader = build_program(
        tmp_path / "ld.so", "int state; void _dl_debug_state(void) { state++; }", "-shared", "-fPIC", "-nostdlib"
    )
    for output in generate_outputs(loader, 8):
        for lower, upper in itertools.pairwise(ElfFile(read_file(output)[0]).loads):
            assert upper.address // 4096 == (lower.end - 1) // 4096 + 1


def test_spread_narrows_the_range(tmp_path):
    program = build_program(tmp_path / "p", ADDRESSES, "-m32", *FIXED)
    addresses = [
        int(number) for output in generate_outputs(program, 10, spread=1 << 20) for number in get_output(output).split()
    ]
    assert min(addresses) >= 0x8048000 and max(addresses) < 0x8048000 + (1 << 20) + 0x8000


@pytest.mark.parametrize("flag", ["-pg", "-fsanitize=address"])
def test_a_runtime_that_needs_the_range_keeps_it(tmp_path, flag):
    [output] = generate_outputs(build_program(tmp_path / "p", ADDRESSES, flag, *FIXED), 1)
    assert all(0x400000 < int(number) < 0x420000 for number in get_output(output, cwd=tmp_path).split())


@pytest.mark.parametrize("flags", [FIXED, ()], ids=["fixed", "pie"])
def test_runs_under_valgrind_and_gdb(tmp_path, flags):
    for output in generate_outputs(build_program(tmp_path / "p", CASES / "one_past_end.c", *flags), 2):
        assert get_output("valgrind", "-q", "--error-exitcode=9", output) == get_output(output)
        assert re.search(
            r"#1 .* in main", get_output("gdb", "-q", "-batch", "-nx", "-ex=break check", "-ex=run", "-ex=bt", output)
        )


@pytest.mark.parametrize("flags", [(), ("-fcf-protection", "-Wl,-z,ibtplt"), ("-Wl,-z,now",), LLD], ids=" ".join)
def test_plt_and_got_slots_are_permuted(tmp_path, flags):
    program = build_program(tmp_path / "p", PROGRAMS / "sqlite.c", "-l:libsqlite3.a", "-lm", *flags)
    [output] = generate_outputs(program, 1)

    def read_slot_orders(path):
        table = get_output("objdump", "-d", "-j", ".plt.sec" if "-fcf-protection" in flags else ".plt", path)
        got = sorted(re.findall(r"^(\w+) .*JUMP_SLOT +\w+ (\S+)", get_output("readelf", "-rW", path), re.MULTILINE))
        return re.findall(r"^\w+ <(\w+)@plt>:", table, re.MULTILINE), [name for _, name in got]

    for before, after in zip(read_slot_orders(program), read_slot_orders(output), strict=True):
        assert len(before) > 40 and sum(a == b for a, b in zip(before, after, strict=True)) < 7
    assert get_output(output) == get_output(program)


def test_an_exact_build_separates_statics_and_constants_and_keeps_relro(tmp_path):
    kinds = ["int d{n}[4] = {{{n} + 1}}", "int b{n}[4]", "const int r{n}[4] = {{{n} + 1}}"]
    text = "".join(f"static {kind.format(n=n)};\n" for n in range(200) for kind in kinds)
    text += "const int *const all[] = {" + "".join(f"d{n}, b{n}, r{n}," for n in range(200)) + "};\n"
    text += "int main(int n, char **v) { int sum = 0; for (; n <= 600; n++) sum += *all[n - 1]; return sum != 40200; }"
    program = build_program(tmp_path / "p", text, *get_link_flags())
    assert "exact build" not in run_aslp(program, "-o", tmp_path / "out", "--seed", 1).stdout
    assert get_output(tmp_path / "out") == "" and run_aslp("verify", program, tmp_path / "out").returncode == 0
    assert min(compute_separated_fraction(program, tmp_path / "out", kind) for kind in "dbr") > 0.95
    start, size = re.search(
        r"GNU_RELRO +\S+ (\S+) \S+ \S+ (\S+)", get_output("readelf", "-lW", tmp_path / "out")
    ).groups()
    assert 0 <= read_symbol_addresses(tmp_path / "out")["all"] - int(start, 16) < int(size, 16)


def test_more_sections_than_the_header_can_count(tmp_path):
    text = "".join(
        f'.section .data.v{n},"aw"\nv{n}: .long {n}\n.section .table,"aw"\n.quad v{n}\n' for n in range(66000)
    )
    (tmp_path / "many.s").write_text(f'.section .table,"aw"\n.globl table\ntable:\n{text}.section .note.GNU-stack,""\n')
    check = "extern int *table[]; int main(void) { for (int n = 0; n < 66000; n++) if (*table[n] != n) return 1; }"
    program = build_program(tmp_path / "p", check, tmp_path / "many.s", *get_link_flags())
    assert aslp_rewrite.rewrite(program, tmp_path / "out").data_units > 66000
    assert get_output(tmp_path / "out") == ""


@pytest.mark.parametrize("flags", [(), ("-m32",)], ids=["64", "32"])
def test_thunks_separate_functions_joined_by_short_jumps(tmp_path, flags):
    program = build_program(tmp_path / "p", CASES / "short_tail_jump.c", "-Os", *FIXED, *flags)
    distances = {
        read_symbol_addresses(output)["s_back"] - read_symbol_addresses(output)["s_land"]
        for output in generate_outputs(program, 6)
        if get_output(output)
    }
    assert len(distances) > 3


def test_inspect_names_the_flag_that_separates_constants_from_preceding_strings(tmp_path):
    source = 'const char *volatile text = "nameless"; const char first[3] = {1}, second[3] = {2}; int main(void) {}'
    report = json.loads(run_aslp("inspect", build_program(tmp_path / "p", source, "-O0"), "--json").stdout)
    hints = {row["reason"]: row["freed_by"] for row in report["tied"]}
    assert "$(aslp-rewrite flags)" in hints.values() and not any("offset" in reason for reason in hints)


def test_inspect_explains_constraints_and_counts_gadgets(tmp_path):
    program = build_program(tmp_path / "<b>&", CASES / "one_past_end.c", *FIXED)
    aslp_rewrite.rewrite(program, tmp_path / "out", 1)
    report = json.loads(
        run_aslp("inspect", program, tmp_path / "out", "--json", "--html", tmp_path / "page.html").stdout
    )
    assert any("static" in row["reason"] and "flags" in row["freed_by"] for row in report["tied"])
    assert report["gadgets"]["gadgets"] > 50 and report["gadgets"]["kept_address"] == 0
    assert 0 < report["gadgets"]["kept_distance"] < 0.3 and 25 < report["bits"]["function"]["address"] < 27
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;&amp;" in page and not re.search(r"https?:|<script", page)
    assert ".text" in run_aslp("inspect", tmp_path / "out").stdout
    assert_refused(run_aslp("inspect", program, "--html", tmp_path / "out"), "would replace an ELF file")
