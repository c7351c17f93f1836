"""`locate` and `debuginfo` on a packaged, stripped and refreshed program."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import (
    COMMAND,
    FIXED,
    ROOT,
    assert_refused,
    build_program,
    get_output,
    read_symbol_addresses,
    run_aslp,
    run_process,
)

import aslp_rewrite
from aslp_rewrite.debug.frames import FrameParser

PROGRAM = """#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
static __attribute__((noinline)) void inner(int mode)
{
    void *frames[8];
    if (mode == 1)
        backtrace_symbols_fd(frames, backtrace(frames, 8), 1);
    else if (mode == 2)
        printf("%p\\n", (void *)inner), fflush(stdout), getchar();
    else
        *(volatile int *)0 = mode;
}
__attribute__((noinline)) int outer(int mode) { inner(mode); return mode - 1; }
int main(int argc, char **argv) { return outer(atoi(argv[1])) > 1; }
"""


@pytest.fixture(params=[(), ("-m32", *FIXED)], ids=["pie", "fixed-32"])
def installed(request, tmp_path):
    """Return the program, and the options that find its debug file by build ID."""
    program = build_program(tmp_path / "prog", PROGRAM, "-g", *request.param)
    aslp_rewrite.prepare(program)
    split_debug_file(program, tmp_path / "debug")
    shutil.copy(program, tmp_path / "unstripped")
    get_output("strip", program)
    refresh_file(program)
    return program, ("--debug-dir", tmp_path / "debug")


def read_build_id(path):
    return get_output("readelf", "-n", path).split("Build ID: ")[1].split()[0]


def split_debug_file(program, directory):
    build_id = read_build_id(program)
    path = directory / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug"
    path.parent.mkdir(parents=True, exist_ok=True)
    get_output("objcopy", "--only-keep-debug", "--compress-debug-sections", program, path)


def build_refreshed(path, *flags, source=PROGRAM):
    aslp_rewrite.prepare(build_program(path, source, "-g", *flags))
    refresh_file(path)
    return path


def refresh_file(program):
    result = run_aslp("refresh", "--config", os.devnull, program)
    assert result.returncode == 0, result.stderr


def test_addresses_translate_in_both_directions(installed):
    program, options = installed
    original = read_symbol_addresses(program.with_name("unstripped"))["outer"]
    permuted = run_aslp("locate", program, "--reverse", hex(original), *options).stdout.split()[0]
    assert int(permuted, 16) != original
    output = run_aslp("locate", program, permuted, *options).stdout
    assert output.startswith(f"{original:#x} outer ") and output.endswith("prog.c:14\n")
    assert run_aslp("locate", program, permuted).stdout == f"{original:#x}\n"
    assert_refused(run_aslp("locate", program, "0xffffffffffffffff"), "nothing is at")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_filters_a_backtrace(installed, line_end):
    program, options = installed
    trace = get_output(program, 1)
    lines = run_aslp("locate", program, *options, input=trace.replace("\n", line_end)).stdout.splitlines()
    assert [line.split(" => ")[0] for line in lines] == trace.splitlines()
    for line, expected in zip(
        lines, [("inner", "prog.c:8"), ("outer", "prog.c:14"), ("main", "prog.c:15")], strict=False
    ):
        assert all(word in line for word in expected)
    assert not any("=>" in line for line in lines if "libc" in line)


def test_a_process_keeps_its_own_layout_after_a_refresh(installed):
    program, options = installed
    with subprocess.Popen([program, "2"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        address = process.stdout.readline().strip()
        refresh_file(program)
        [location] = json.loads(run_aslp("locate", program, address, "--pid", process.pid, "--json", *options).stdout)
    assert (location["symbol"], location["offset"]) == ("inner", 0)


def test_a_core_gives_its_backtrace_after_a_refresh(installed, tmp_path, monkeypatch):
    program, options = installed
    core, debug = tmp_path / "core", tmp_path / "out.debug"
    run_process("gdb", "-q", "-batch", "-nx", "-ex=run 3", f"-ex=gcore {core}", program)
    refresh_file(program)
    assert run_aslp("debuginfo", program, "--core", core, "-o", debug, *options).returncode == 0
    frames = [
        line for line in get_output("gdb", "-q", "-batch", "-nx", "-ex=bt", debug, core).splitlines() if line[:1] == "#"
    ]
    assert "inner" in frames[-3] and "prog.c:12" in frames[-3] and "outer" in frames[-2] and "prog.c:15" in frames[-1]
    assert debug.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("ASLP_STATE_DIR", str(tmp_path / "empty"))
    assert_refused(run_aslp("debuginfo", program, "--core", core, "-o", debug, *options), "no layout of it")


def test_gdb_and_elfutils_accept_the_debug_file(installed, tmp_path):
    program, options = installed
    report = json.loads(run_aslp("debuginfo", program, "-o", tmp_path / "out", "--json", *options).stdout)
    path = tmp_path / "new" / ".build-id" / report["build_id"][:2] / f"{report['build_id'][2:]}.debug"
    path.parent.mkdir(parents=True)
    shutil.move(tmp_path / "out", path)
    trace = get_output(
        "gdb", "-q", "-batch", "-nx", f"-iex=set debug-file-directory {tmp_path}/new", "-ex=run 3", "-ex=bt", program
    )
    assert "prog.c:12" in trace and "in outer" in trace
    assert "prog.c:14" in get_output(
        "eu-addr2line", f"--debuginfo-path={tmp_path}/new", "-e", program, hex(read_symbol_addresses(path)["outer"])
    )


def test_refuses_a_missing_or_foreign_debug_file(installed, tmp_path):
    program, _ = installed
    assert_refused(run_aslp("debuginfo", program, "-o", tmp_path / "out"), "--debug-file")
    other = build_program(tmp_path / "other", "int main(void) { return 0; }", "-g")
    assert_refused(run_aslp("debuginfo", program, "-o", tmp_path / "out", "--debug-file", other), "another build")


def test_uses_debug_info_that_refresh_stored_in_the_file(installed, tmp_path):
    program = tmp_path / "unstripped"
    refresh_file(program)
    assert ".debug_info" not in get_output("readelf", "-SW", program)
    assert run_aslp("debuginfo", program, "-o", tmp_path / "out").returncode == 0
    assert "prog.c:14" in get_output("addr2line", "-e", tmp_path / "out", hex(read_symbol_addresses(program)["outer"]))


def test_a_frames_build_id_selects_its_layout(tmp_path):
    program = build_refreshed(tmp_path / "prog")
    address, build_id = read_symbol_addresses(program)["outer"], read_build_id(program)
    refresh_file(program)
    sanitizer = f"    #0 0x55aa  (/moved/prog+{address:#x}) (BuildId: {build_id})\n"
    systemd = f"Module prog with build-id {build_id}\n#0  0x55aa n/a (prog + {address:#x})\n"
    for frame in (sanitizer, systemd):
        assert re.search(r"=> 0x\w+ outer .*prog.c:14$", get_output(COMMAND, "locate", program, input=frame))
    unknown = run_aslp(
        "locate", program, input=f"#0 0x55aa ({program}+{read_symbol_addresses(program)['outer']:#x}) (BuildId: 0123)\n"
    )
    assert_refused(unknown, "build ID 0123")
    assert "=>" not in unknown.stdout


def test_a_backtrace_of_an_earlier_layout_is_not_resolved_with_the_current_one(tmp_path):
    program = build_refreshed(tmp_path / "prog")
    trace, build_id = get_output(program, 1), read_build_id(program)
    refresh_file(program)
    result = run_aslp("locate", program, input=trace)
    assert_refused(result, build_id, "--build-id")
    assert result.stdout == trace
    assert "prog.c:8" in get_output(COMMAND, "locate", program, "--build-id", build_id, input=trace)
    assert "prog.c:8" in get_output(COMMAND, "locate", program, input=get_output(program, 1))
    assert_refused(run_aslp("locate", program, "--build-id", "0123", "0x1"), "no known layout")


def test_a_frames_whole_path_must_match(tmp_path):
    for name in ("a shop", "other"):
        (tmp_path / name).mkdir()
    program = build_refreshed(tmp_path / "a shop/prog")
    shutil.copy(program, tmp_path / "other")
    (tmp_path / "a shop/link").symlink_to("prog")
    expected = {
        f"{program}": True,
        f"Jan 8 host /bin/logger[7]: {tmp_path}/a shop/link": True,
        "./a shop/prog": True,
        "prog": True,
        "link": True,
        f"{tmp_path}/other/prog": False,
        "other/prog": False,
        "absent/prog": False,
        "/absent/a prog": False,
        "/absent/a shop/prog": False,
        "pro\0g": False,
    }
    trace = "".join(f"{path}(outer+0x0)[0x55aa]\n" for path in expected)
    lines = get_output(COMMAND, "locate", program, input=trace, cwd=tmp_path).splitlines()
    assert {path: "=>" in line for path, line in zip(expected, lines, strict=True)} == expected


@pytest.mark.parametrize("name", ["f", "calculé_x", "é"])
def test_any_symbol_name_is_found(tmp_path, name):
    program = build_refreshed(tmp_path / "prog", source=f"int {name}(void) {{ return 1; }} int main(void) {{}}")
    frame = f"{program}({name}+0x1)[0x55aa]\n"
    assert f" {name}+0x1 " in get_output(COMMAND, "locate", program, input=frame)
    assert "=>" in get_output(COMMAND, "locate", program, input=frame, env={**os.environ, "PYTHONIOENCODING": "ascii"})


@pytest.mark.parametrize(
    "unit", ["A", "/", " ", "(", "( ", "(a+", "[0x", "a(+0x1)", " from /", "Module ", "#1 ", ": /"]
)
def test_parsing_a_long_line_does_not_backtrack(unit):
    """At quadratic cost, no line of this length would end within the test's timeout."""
    script = "import sys; from aslp_rewrite.debug.frames import FrameParser as P; print(len(P().parse_line(input())))"
    assert get_output(sys.executable, "-c", script, input=unit * (2_000_000 // len(unit)) + "x[0x1]") in ("0\n", "1\n")


def test_only_the_address_of_a_gdb_frame_is_a_frame():
    [frame] = FrameParser().parse_line("#1  0x00401000 in f (p=0x402000) from /lib/a b.so")
    assert (frame.address, frame.path) == (0x401000, "/lib/a b.so")


def test_a_debug_file_without_a_build_id_must_match_in_another_way(tmp_path):
    program, flags = tmp_path / "prog", ("-g", "-Wl,--build-id=none")
    linked = build_program(tmp_path / "linked", PROGRAM, *flags)
    other = build_program(tmp_path / "other", PROGRAM.replace("mode - 1", "mode - 2"), *flags)
    aslp_rewrite.prepare(linked, program)
    aslp_rewrite.prepare(other, tmp_path / "other.prepared")
    get_output("objcopy", "--only-keep-debug", tmp_path / "other.prepared", tmp_path / "other.debug")
    get_output("objcopy", "--only-keep-debug", program, tmp_path / "by-digest.debug")
    get_output("objcopy", "--only-keep-debug", "-R", ".aslp", program, tmp_path / "by-crc.debug")
    address = hex(read_symbol_addresses(program)["outer"])
    get_output("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path}/by-crc.debug", program)
    refresh_file(program)
    aslp_rewrite.rewrite(linked, unrestorable := tmp_path / "unrestorable", strip_debug=True)
    for path, options in [(program, []), (program, ["by-digest.debug"]), (program, [linked]), (unrestorable, [linked])]:
        options = ["--debug-file", *options] if options else []
        assert "linked.c:14" in get_output(COMMAND, "locate", path, "--reverse", address, *options, cwd=tmp_path)
    for path, debug_file in itertools.product([program, unrestorable], [other, tmp_path / "other.debug"]):
        assert_refused(
            run_aslp("locate", path, "--reverse", address, "--debug-file", debug_file), "belongs to this build"
        )


def test_a_file_with_only_an_alt_link_uses_its_debug_file(tmp_path):
    program, twin = (build_program(tmp_path / name, PROGRAM, "-g") for name in ("prog", "twin"))
    get_output(COMMAND, "prepare", program, twin)
    get_output("dwz", "-m", tmp_path / "common.debug", "-M", tmp_path / "common.debug", program, twin)
    split_debug_file(program, tmp_path / "debug")
    address = hex(read_symbol_addresses(program)["outer"])
    get_output("strip", program)
    assert ".gnu_debugaltlink" in get_output("readelf", "-SW", program)
    aslp_rewrite.rewrite(program, tmp_path / "output")
    aslp_rewrite.restore(tmp_path / "output", tmp_path / "restored")
    assert (tmp_path / "restored").read_bytes() == program.read_bytes()
    refresh_file(program)
    for path in (program, tmp_path / "output"):
        assert "prog.c:14" in get_output(
            COMMAND, "locate", path, "--reverse", address, "--debug-dir", tmp_path / "debug"
        )


@pytest.mark.parametrize(
    "section", [".debug_line", ".debug_line_str", ".debug_str", ".debug_abbrev", ".debug_rnglists"]
)
def test_a_missing_debug_section_is_a_one_line_error(tmp_path, section):
    program = build_program(tmp_path / "prog", PROGRAM, "-gdwarf-5")
    aslp_rewrite.rewrite(program, program)
    get_output("objcopy", f"--rename-section={section}=.unused", program)
    result = run_aslp("locate", program, hex(read_symbol_addresses(program)["outer"]))
    assert_refused(result, ".debug_")


@pytest.mark.parametrize("redirection", ["0x0 --json >&-", "<&-"])
def test_a_closed_standard_stream_is_an_error(tmp_path, redirection):
    program = build_refreshed(tmp_path / "prog")
    assert_refused(run_process("sh", "-c", f'"$@" {redirection}', "sh", COMMAND, "locate", program), "is closed")


def test_the_documented_recipe_for_a_core_with_a_library(tmp_path):
    for name in ("bin", "lib"):
        (tmp_path / name).mkdir()
    library_source, main_source = PROGRAM.split("int main")
    library = build_refreshed(
        tmp_path / "lib/libshop.so.1.0", "-shared", "-fPIC", "-Wl,-soname,libshop.so.1", source=library_source
    )
    library.with_name("libshop.so.1").symlink_to(library.name)
    main_source = f"#include <stdlib.h>\nint outer(int);\nint main{main_source}"
    program = build_refreshed(tmp_path / "bin/shop", library, f"-Wl,-rpath,{library.parent}", source=main_source)
    run_process("gdb", "-q", "-batch", "-nx", "-ex=run 3", f"-ex=gcore {tmp_path}/core", program)
    refresh_file(library)
    refresh_file(program)
    [recipe] = re.findall(r"```sh\n(mkdir files\n.*?)```", (ROOT / "docs/debugging.md").read_text(), re.DOTALL)
    recipe = recipe.replace("/usr/bin/", f"{tmp_path}/bin/").replace("/usr/lib/libshop", f"{tmp_path}/lib/libshop")
    recipe = recipe.replace("aslp-rewrite", COMMAND).replace("gdb ", "gdb -batch -nx -ex bt ")
    frames = re.findall(r"^#\d.* (\w+) \(.*/(.*)$", get_output("sh", "-ec", recipe, cwd=tmp_path), re.MULTILINE)
    assert frames[-3:] == [("inner", "libshop.so.1.0.c:12"), ("outer", "libshop.so.1.0.c:14"), ("main", "shop.c:3")]
