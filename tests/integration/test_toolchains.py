"""Current compilers and linkers, and both ends of the supported range of Python and its libraries."""

import json
import re

import pytest
from support import (
    CASES,
    FIXED,
    LLD,
    NEW_GCC,
    NEW_MOLD,
    ROOT,
    TOOLCHAIN,
    assert_refused,
    build_program,
    get_output,
    read_symbol_addresses,
    run_aslp,
    run_process,
)

import aslp_rewrite
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.relocations import read_relocations
from aslp_rewrite.util.files import read_file
from aslp_rewrite.verify.compare import verify

CREL = ("-Wa,--crel,--allow-experimental-crel", *LLD)
NEW_READELF = TOOLCHAIN / "bin" / "x86_64-conda-linux-gnu-readelf"
# Runs the checkout's command under an interpreter in which it is not installed.
RUN_CHECKOUT = f"""import sys; sys.path.insert(0, {str(ROOT)!r})
import aslp_rewrite; aslp_rewrite.__path__.append({str(ROOT)!r})
from aslp_rewrite.cli.main import main; main()"""


def rewrite_and_verify(original, seed=1):
    rewritten = original.with_name("rewritten")
    aslp_rewrite.rewrite(original, rewritten, seed)
    assert verify(original, rewritten).differences == []
    return rewritten


@pytest.mark.parametrize("compiler", ["gcc", NEW_GCC], ids=["sframe-1", "sframe-3"])
def test_sframe_is_sorted_for_each_layout_and_restored(tmp_path, compiler):
    def read_function_rules(path):
        listing = get_output("readelf" if compiler == "gcc" else NEW_READELF, "--sframe", path)
        functions = re.findall(r"pc = (0x\w+), size = (\d+) bytes.*\n.*\n((?: +[0-9a-f]{16} .*\n)*)", listing)
        starts = [int(start, 16) for start, _, _ in functions]
        assert starts == sorted(starts)
        names = {address: name for name, address in read_symbol_addresses(path).items()}
        return {
            names[start]: (size, [(int(row.split()[0], 16) - start, row.split()[1:]) for row in rows.splitlines()])
            for start, (_, size, rows) in zip(starts, functions, strict=True)
            if start in names
        }

    original = build_program(tmp_path / "original", CASES / "jump_tables.c", "-Wa,--gsframe", compiler=compiler)
    program = tmp_path / "program"
    aslp_rewrite.prepare(original, program)
    prepared, expected = program.read_bytes(), read_function_rules(original)
    assert len(expected) > 5
    for seed in range(3):
        aslp_rewrite.rewrite(program, program, seed)
        assert read_function_rules(program) == expected and verify(original, program).differences == []
    aslp_rewrite.restore(program)
    assert program.read_bytes() == prepared


@pytest.mark.parametrize("linker", [LLD, NEW_MOLD, ("-fuse-ld=gold",)], ids=["lld", "mold", "gold"])
def test_concatenated_sframe_tables_follow_their_functions(tmp_path, linker):
    other = build_program(tmp_path / "other.o", "int get_zero(void) { return 0; }", "-c", "-Wa,--gsframe")
    source = "int get_zero(void); int main(void) { return get_zero(); }"
    rewritten = rewrite_and_verify(build_program(tmp_path / "original", source, other, "-Wa,--gsframe", *linker))
    elf = ElfFile(read_file(rewritten)[0])
    section = elf.get_section_by_name(".sframe")
    data = elf.get_contents(section).tobytes()
    fields = [match.start() + 28 for match in re.finditer(b"\xe2\xde\x01", data)]
    targets = [
        section.address + offset + int.from_bytes(data[offset : offset + 4], "little", signed=True) for offset in fields
    ]
    assert targets == [read_symbol_addresses(rewritten)[name] for name in ("main", "get_zero")]


@pytest.mark.parametrize("flags", [(), FIXED], ids=["pie", "fixed"])
def test_crel_relocations_are_read_and_dropped(tmp_path, flags):
    original = build_program(tmp_path / "original", CASES / "addend_outside.c", *CREL, *flags, compiler="clang-19")
    elf = ElfFile(read_file(original)[0])
    listing = get_output("llvm-readelf-19", "-r", original)
    table = re.search(r"'\.crel\.text'.*\n.*\n((?:.+\n)+)", listing)[1]
    expected = [(int(row.split()[0], 16), int(row.split()[1], 16)) for row in table.splitlines()]
    actual = read_relocations(elf, elf.get_section_by_name(".crel.text"))
    infos = actual.symbol << 32 | actual.type
    assert list(zip(actual.field_address.tolist(), infos.tolist(), strict=True)) == expected
    rewritten = rewrite_and_verify(original)
    assert get_output(rewritten) == get_output(original) and "crel" not in get_output("readelf", "-S", rewritten)


@pytest.mark.parametrize("linker", [(), ("-Wl,--no-relax",), ("-shared",), FIXED], ids=range(4))
def test_apx_operands_reach_the_same_targets(tmp_path, linker):
    """The processor may lack APX, so the targets are compared in the disassembly."""
    (tmp_path / "apx.s").write_text(
        """.text; .globl use_apx; .type use_apx, @function
        use_apx: movq shared@GOTPCREL(%rip), %r16; addq main@GOTPCREL(%rip), %r17, %r18
        movq local@GOTTPOFF(%rip), %r19; addq local@GOTTPOFF(%rip), %r20, %r21
        imul $1000, second(%rip), %r22d; lea first(%rip), %r23; call puts@PLT; jmp abort@PLT; .size use_apx, . - use_apx
        .data; first: .long 1; .size first, 4; second: .long 2; .size second, 4; .section .note.GNU-stack, ""
        """
    )
    source = "int shared = 1; __thread int local; int main(void) { return 0; }"
    original = build_program(tmp_path / "original", source, tmp_path / "apx.s", "-fPIC", *linker, compiler=NEW_GCC)

    def read_targets(path):
        objdump = TOOLCHAIN / "bin" / "x86_64-conda-linux-gnu-objdump"
        listing = get_output(objdump, "--no-show-raw-insn", "--disassemble=use_apx", path)
        slots = dict(
            re.findall(
                r"^0*(\w+) \w+ +(R_X86_64_(?:GLOB_DAT|TPOFF64) +\w+ \S+)", get_output("readelf", "-rW", path), re.M
            )
        )
        elf = ElfFile(read_file(path)[0])
        got, names = (
            elf.get_section_by_name(".got"),
            {address: name for name, address in read_symbol_addresses(path).items()},
        )
        targets = []
        for address, name in re.findall(r"(\w+) <([^>]+)>$", listing, re.MULTILINE):
            if got.address <= int(address, 16) < got.end:
                value = int.from_bytes(elf.read_bytes(int(address, 16), 8), "little")
                name = slots[address].split()[::2] if address in slots else names.get(value)
            targets.append(name)
        return targets

    assert len(read_targets(original)) >= 4
    for seed in range(3):
        assert read_targets(rewrite_and_verify(original, seed)) == read_targets(original)


def test_gdb_index_after_the_section_table_is_not_a_payload(tmp_path):
    flags = ["-g", "-ggnu-pubnames", "-Wl,--gdb-index", *NEW_MOLD]
    original = build_program(tmp_path / "original", CASES / "aliases.c", *flags)
    assert get_output(rewrite_and_verify(original)) == get_output(original)
    with open(original, "ab") as file:
        file.write(b"payload")
    assert_refused(run_aslp(original, "-o", tmp_path / "refused"), "appended")


@pytest.mark.parametrize("linker", [(), LLD, NEW_MOLD], ids=["bfd", "lld", "mold"])
@pytest.mark.parametrize("pointer", ["", "const int *const pointer = second;"], ids=["constants", "pointer"])
def test_a_data_only_library(tmp_path, linker, pointer):
    source = "const int first[4] = {1}, second[4] = {2}; int third = 3;" + pointer
    original = build_program(tmp_path / "original", source, "-shared", "-fPIC", "-nostdlib", *linker)
    main = "extern const int first[], second[]; extern int third; int main(void) { return *first + *second + third; }"
    assert run_process(build_program(tmp_path / "program", main, rewrite_and_verify(original))).returncode == 6


def test_a_relocation_over_a_deleted_jump_is_refused(tmp_path, monkeypatch):
    source = """#include <stdio.h>
    int main(int count, char **arguments)
    {
        for (unsigned value = count + 5; value != 1; count++)
            value & 1 ? printf("%u", value = 3 * value + 1) : (value /= 2);
        return count != 9;
    }"""
    flags = [*LLD, "-ffunction-sections", "-fbasic-block-sections=all", "-Wl,--optimize-bb-jumps"]
    original = build_program(tmp_path / "original", source, *flags, compiler="clang-19")
    assert_refused(
        run_aslp(original, "-o", tmp_path / "refused"), "not an instruction's operand", "--optimize-bb-jumps"
    )
    monkeypatch.setattr(
        "aslp_rewrite.analysis.references.static_relocations._refuse_stale_relocations", lambda *_: None
    )
    aslp_rewrite.rewrite(original, tmp_path / "wrong", 1)
    assert any(
        "not an instruction's operand" in row.problem for row in verify(original, tmp_path / "wrong").differences
    )


@pytest.mark.parametrize("versions", ["oldest", "newest"])
def test_supported_versions_work_without_warnings(tmp_path, versions):
    def run_command(*arguments):
        result = run_process(
            ROOT / ".venv" / versions / "bin" / "python", "-B", "-W", "error", "-c", RUN_CHECKOUT, *arguments
        )
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
        return result.stdout

    for name in (
        "data_in_text.c",
        "short_tail_jump.c",
        "merged_strings.c",
        "cold_exceptions.cc",
        "jump_tables.c",
        "sdt_notes.c",
    ):
        (tmp_path / name).symlink_to(CASES / name)
    builds = ["--build", "gcc -g", "--build", "gcc -m32 -gdwarf-4 -fno-pie -no-pie"]
    assert json.loads(run_command("verify", "--corpus", tmp_path, *builds, "--seeds", 2, "--json"))["passed"] == 12
    program, expected, actual = (
        build_program(tmp_path / "program", CASES / "aliases.c", "-g"),
        tmp_path / "a",
        tmp_path / "b",
    )
    aslp_rewrite.rewrite(program, expected, 1)
    run_command(program, "-o", actual, "--seed", 1)
    assert read_symbol_addresses(actual) == read_symbol_addresses(expected)
    assert "Bits to guess" in run_command("inspect", program, actual, "--html", tmp_path / "page.html")
    assert "main" in run_command("locate", actual, hex(read_symbol_addresses(actual)["main"]))
