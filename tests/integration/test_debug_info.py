"""The DWARF of a permuted program gives the same lines, frames and values as that of the original."""

import re

import pytest
from debugging import count_dwarf_errors, find_changed_lines
from elftools.elf.elffile import ELFFile
from support import CASES, FIXED, LLD, build_program, get_output, run_aslp

import aslp_rewrite
from aslp_rewrite.dwarf.abbreviations import AttributeClass
from aslp_rewrite.dwarf.scan import scan_unit
from aslp_rewrite.dwarf.sections import DebugSections
from aslp_rewrite.dwarf.units import read_units
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.util.files import read_file

PROGRAM = """#include <stdio.h>
static int counter = 40;
static const char *const names[] = {"zero", "one"};
__thread int private_count = 7;
static __attribute__((noinline)) int leaf(int value)
{
    static int calls;
    calls += value;
    printf("%d %s\\n", calls + private_count++, names[value & 1]);
    return calls;
}
static inline __attribute__((always_inline)) int middle(int scale)
{
    int product = scale * counter++;
    return leaf(product) + product;
}
__attribute__((noinline)) int outer(int start)
{
    int total = 0;
    for (int step = start; step < start + 3; step++)
        total += middle(step);
    return total;
}
__attribute__((noinline)) int unused(int start) { return outer(start) * 3; }
int (*volatile entry)(int) = outer;
int main(int argc, char **argv) { return entry(argc) == 0; }
"""
VARIANTS = [
    ("-O0",),
    ("-O2",),
    ("-O2", "-m32", *FIXED),
    ("-O2", "-gz"),
    ("-O2", "-g3", "-fno-asynchronous-unwind-tables"),
    ("-O2", "-gsplit-dwarf"),
    ("-O2", "-ffunction-sections", "-Wl,--gc-sections", *LLD),
]


def rewrite_twice(original):
    rewritten = original.with_name("rewritten")
    assert aslp_rewrite.rewrite(original, rewritten, 1).notices == []
    assert aslp_rewrite.rewrite(rewritten, rewritten, 2).notices == []
    return rewritten


def run_gdb_session(program, thread_local="private_count"):
    commands = [
        "break original.c:9",
        "run",
        "continue",
        "bt",
        "info locals",
        "p counter",
        f"p {thread_local}",
        "p names[1]",
    ]
    commands += ["up", "info locals", "up", "info locals"]
    text = get_output("gdb", "-q", "-batch", "-nx", *(f"-ex={command}" for command in commands), program)
    return re.sub(r"0x[0-9a-f]+", "", text)


@pytest.mark.parametrize("flags", VARIANTS, ids=" ".join)
@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("compiler", ["gcc", "clang-19"])
def test_tools_give_the_same_results(tmp_path, monkeypatch, compiler, version, flags):
    monkeypatch.chdir(tmp_path)
    original = build_program(tmp_path / "original", PROGRAM, version, *flags, compiler=compiler)
    rewritten = rewrite_twice(original)
    assert find_changed_lines(original, rewritten, "llvm-addr2line-19") == []
    assert not count_dwarf_errors(rewritten) - count_dwarf_errors(original)
    # gdb misreads a thread-local of gcc's split DWARF before any rewrite.
    thread_local = "0" if compiler == "gcc" and "-gsplit-dwarf" in flags else "private_count"
    expected = run_gdb_session(original, thread_local)
    assert "middle" in expected and "= 42" in expected
    assert run_gdb_session(rewritten, thread_local) == expected


@pytest.mark.parametrize("flags", [("-gdwarf-4",), ("-gdwarf-5",), ("-gdwarf-4", "-m32")], ids=" ".join)
def test_dwz_output_with_a_common_file(tmp_path, flags):
    original, twin = (
        build_program(tmp_path / name, PROGRAM, "-fno-reorder-functions", *flags) for name in ("original", "twin")
    )
    for program in (original, twin):
        aslp_rewrite.prepare(program)
    get_output("dwz", "-m", tmp_path / "common", original, twin)
    rewritten = rewrite_twice(original)
    assert ".gnu_debugaltlink" in get_output("readelf", "-SW", rewritten)
    assert find_changed_lines(original, rewritten) == []
    assert run_gdb_session(rewritten) == run_gdb_session(original)


def test_exceptions_and_cold_code_keep_their_lines(tmp_path):
    original = build_program(tmp_path / "original", CASES / "cold_exceptions.cc", "-g", compiler="g++")
    assert find_changed_lines(original, rewrite_twice(original)) == []


def test_debug_info_stops_growing(tmp_path):
    program = rewrite_twice(build_program(tmp_path / "original", PROGRAM, "-g"))

    def read_sizes():
        return {s.name: s.size for s in ElfFile(read_file(program)[0]).sections if s.name.startswith(".debug")}

    before = read_sizes()
    aslp_rewrite.rewrite(program, program, 3)
    assert read_sizes() == before


def test_address_indexes_are_omitted_with_a_notice(tmp_path):
    original = build_program(tmp_path / "original", PROGRAM, "-g", "-ggnu-pubnames", "-Wl,--gdb-index", *LLD)
    assert ".gdb_index" in run_aslp(original, "-o", tmp_path / "out").stderr
    assert ".gdb_index" not in get_output("readelf", "-SW", tmp_path / "out")


def test_strip_debug_removes_every_debug_section(tmp_path):
    result = run_aslp(build_program(tmp_path / "original", PROGRAM, "-g"), "-o", tmp_path / "out", "--strip-debug")
    assert result.stderr == "" and ".debug_" not in get_output("readelf", "-SW", tmp_path / "out")


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_scan_finds_the_fields_that_pyelftools_does(tmp_path, version):
    program = build_program(tmp_path / "program", CASES / "cold_exceptions.cc", version, compiler="g++")
    aslp_rewrite.prepare(program)
    sections = DebugSections(ElfFile(read_file(program)[0]))
    scans = [scan_unit(sections[unit.section], unit) for unit in read_units(sections)]
    with open(program, "rb") as file:
        units = ELFFile(file).get_dwarf_info().iter_CUs()
        values = [
            value for unit in units for entry in list(unit.iter_DIEs())[1:] for value in entry.attributes.values()
        ]
    for form, attribute_classes in {
        "DW_FORM_addr": (
            AttributeClass.ADDRESS,
            AttributeClass.END_ADDRESS,
            AttributeClass.FUNCTION,
            AttributeClass.LABEL,
        ),
        "DW_FORM_sec_offset": (AttributeClass.RANGES, AttributeClass.LOCATIONS, AttributeClass.VIEWS),
    }.items():
        expected = sorted(value.offset for value in values if value.form == form)
        assert (
            len(expected) > 20
            and sorted(
                field_offset
                for scan in scans
                for attribute_class in attribute_classes
                for field_offset in scan[attribute_class]
            )
            == expected
        )
