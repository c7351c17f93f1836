"""A reference to a static keeps its meaning when the symbol table names the wrong source file, or none."""

import pytest
from support import LLD, build_program, compute_separated_fraction, get_output, run_process

import aslp_rewrite

FIRST = """static __attribute__((used)) int limits[8] = {10, 20, 30, 40, 50, 60, 70, 80};
void add_to_total(int value);
int *volatile biased;
void add_limits(long count)
{
    biased = limits - 16;
    for (long i = 0; i < count; i++)
        add_to_total(biased[i + 16]);
}"""
LAST = """void add_limits(long count);
static __attribute__((used)) int get_one(void) { return 1; }
int total;
void add_to_total(int value) { total += value; }
__attribute__((visibility("default"))) int run_library(long count) { add_limits(count); return total; }"""
MAIN = """int run_library(long count);
int a[8] = {1}, b[8] = {2}, c[8] = {3}, d[8] = {4};
static __attribute__((used)) int get_two(void) { return 2; }
int main(int count, char **arguments) { return run_library(count + 7) != 360; }"""


@pytest.mark.parametrize(
    "linker", [(), LLD, ("-fuse-ld=gold",), ("-fuse-ld=mold",)], ids=["bfd", "lld", "gold", "mold"]
)
@pytest.mark.parametrize("localize", ["hidden", "--localize-hidden", "--localize-symbol=add_limits"])
def test_a_global_made_local_after_a_partial_link(tmp_path, localize, linker):
    flags = ["-fPIC", "-c", *(["-fvisibility=hidden"] * ("hidden" in localize))]
    objects = [build_program(tmp_path / f"{name}.o", text, *flags) for name, text in (("first", FIRST), ("last", LAST))]
    get_output("ld", "-r", *objects, "-o", tmp_path / "library.o")
    if localize.startswith("--"):
        get_output("objcopy", localize, tmp_path / "library.o")
    program = build_program(tmp_path / "program", MAIN, tmp_path / "library.o", *linker)
    for seed in range(6):
        aslp_rewrite.rewrite(program, tmp_path / "output", seed)
        assert run_process(tmp_path / "output").returncode == 0


def test_globals_move_independently_of_a_static_that_gcc_code_refers_to(tmp_path):
    source = "static int table[8] = {1}; int *volatile pointer;"
    source += (
        "static __attribute__((noipa)) void store_table(void) { pointer = table; } int main(void) { store_table(); }"
    )
    other = build_program(tmp_path / "other.o", "".join(f"int global{n}[8] = {{1}};" for n in range(50)), "-c")
    program = build_program(tmp_path / "program", source, other)
    aslp_rewrite.rewrite(program, tmp_path / "output", 1)
    assert compute_separated_fraction(program, tmp_path / "output", "D") > 0.9
