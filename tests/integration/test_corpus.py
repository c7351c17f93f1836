"""Every hazard case, in many builds: rewritten twice, verified and run, through `verify --corpus`."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import (
    CASES,
    NEW_GCC,
    NEW_LLD,
    NEW_MOLD,
    TOOLCHAIN,
    assert_refused,
    build_program,
    get_output,
    run_aslp,
    run_process,
)

import aslp_rewrite
from aslp_rewrite.flags import get_link_flags

EXACT = " ".join(get_link_flags())
FIXED = "-fno-pie -no-pie"
LLD = "-B/usr/lib/llvm-19/bin -fuse-ld=lld"
BUILDS = [
    "gcc",
    "gcc -m32",
    f"gcc {FIXED} -Wl,-z,noseparate-code",
    f"gcc -m32 {FIXED} -Os -fno-asynchronous-unwind-tables",
    f"gcc {FIXED} {EXACT}",
    f"gcc -m32 {EXACT} -O3 -flto",
    "gcc -fuse-ld=gold -fcf-protection -Wl,-z,now",
    "gcc -m32 -fuse-ld=mold",
    "gcc -Wl,-x -fcf-protection -Wl,-z,ibtplt",
    "gcc -mcmodel=large",
    f"clang-19 {LLD} -ffunction-sections -fdata-sections -Wl,--gc-sections,--icf=safe",
    "musl-gcc -static",
    f"{NEW_GCC} -Wa,--gsframe -mtls-dialect=gnu2 -Wl,-z,mark-plt",
    f"gcc {' '.join(NEW_LLD)} -Wl,-O2",
    f"gcc {' '.join(NEW_MOLD)} {FIXED}",
]


CHECKING_COMPILER = """#!/bin/sh -e
{compiler} "$@"
for output; do :; done
timeout 30 "$output" >/dev/null || {{ echo "the original exits with $?" >&2; exit 1; }}
"""


def wrap_compiler(build_command, directory):
    """Return `build_command` with a compiler that also runs its output, and fails unless that exits with 0.

    `verify --corpus` only compares statuses, so it would pass a case that fails both before and after the rewrite.
    """
    compiler, *flags = shlex.split(build_command)
    directory.mkdir()
    for driver in {compiler, re.sub(r"gcc$", "g++", compiler).replace("clang-", "clang++-")}:
        wrapper = directory / Path(driver).name
        wrapper.write_text(CHECKING_COMPILER.format(compiler=shlex.quote(driver)))
        wrapper.chmod(0o755)
    return shlex.join([str(directory / Path(compiler).name), *flags])


def get_expected_status(case, build_command):
    """A case is skipped only if its `// skip:` line names a flag of `build_command`, or it is C++ on musl."""
    source = min(case.glob("*.c")) if case.is_dir() else case
    skip_flags = " ".join(re.findall(r"^// skip:(.*)", source.read_text(), re.MULTILINE)).split()
    lacks_compiler = source.suffix == ".cc" and build_command.startswith("musl")
    return "skipped" if lacks_compiler or set(skip_flags) & set(build_command.split()) else "passed"


@pytest.mark.parametrize(
    "build_command", BUILDS, ids=lambda command: command.replace(EXACT, "exact").replace(str(TOOLCHAIN), "new")
)
def test_cases_exit_with_0_before_and_after_a_rewrite(tmp_path, build_command):
    # Sanitizer runtimes are too large for every build.
    excluded = set() if build_command == "gcc" else {"redzones"}
    if build_command.startswith("musl"):
        # Static musl has neither IFUNC nor RELR, and mold_tbss_relro crashes with it before any rewrite.
        excluded |= {"ifunc", "relr", "mold_tbss_relro"}
    cases = [case for case in CASES.iterdir() if case.stem not in excluded]
    directory = tmp_path / "cases"
    directory.mkdir()
    for case in cases:
        (directory / case.name).symlink_to(case)
    checking_command = wrap_compiler(build_command, tmp_path / "bin")
    result = run_aslp("verify", "--corpus", directory, "--build", checking_command, "--seeds", 2, "--json")
    programs = json.loads(result.stdout)["programs"]
    assert {program["name"]: program["reason"] for program in programs if program["status"] == "failed"} == {}
    expected = {case.name: get_expected_status(case, build_command) for case in cases}
    assert {program["name"]: program["status"] for program in programs} == expected
    assert result.returncode == 0


def test_the_checking_compiler_fails_a_case_whose_original_fails(tmp_path):
    (tmp_path / "fails.c").write_text("int main(void) { return 3; }")
    result = run_aslp("verify", "--corpus", tmp_path, "--build", wrap_compiler("gcc", tmp_path / "bin"))
    assert result.returncode == 1 and "the original exits with 3" in result.stdout


@pytest.mark.parametrize(
    "flags",
    [
        "-static",
        "-static -m32",
        "-static-pie",
        "-static-pie -m32",
        f"-static {LLD}",
        f"-static -m32 {LLD}",
        "-static -m32 -fuse-ld=mold",
        f"-static {' '.join(NEW_MOLD)}",
    ],
)
def test_static_glibc_unwinds(tmp_path, flags):
    """lld and mold give the reference to .eh_frame no symbol, and PLT padding differs between linkers."""
    original = build_program(tmp_path / "original", CASES / "cold_exceptions.cc", *flags.split(), compiler="g++")
    aslp_rewrite.rewrite(original, tmp_path / "rewritten", 1)
    assert get_output(tmp_path / "rewritten") == get_output(original)


@pytest.mark.parametrize("flags", ["-fPIC", "-fPIC -m32", "-fno-pic -m32 -Wl,-z,notext", "-fPIC -mtls-dialect=gnu2"])
@pytest.mark.parametrize("case", ["tls_relaxation.c", "got_relaxation.c"])
def test_libraries_load_with_dlopen(tmp_path, case, flags):
    text = (CASES / case).read_text().replace('MODEL("local-exec")', "").replace("2048", "8").replace("2047", "7")
    library = build_program(tmp_path / "original.so", text, "-shared", *flags.split())
    loader = (
        '#include <dlfcn.h>\nint main(int n, char **v) { return ((int (*)(void))dlsym(dlopen(v[1], 1), "main"))(); }'
    )
    launcher = build_program(tmp_path / "launcher", loader, *{"-m32"} & set(flags.split()))
    aslp_rewrite.rewrite(library, tmp_path / "rewritten.so", 1)
    assert get_output(launcher, tmp_path / "rewritten.so") == get_output(launcher, library)


def test_reports_each_kind_of_outcome(tmp_path):
    directory = tmp_path / "programs"
    directory.mkdir()
    (directory / "windows.c").write_bytes(
        b"\xef\xbb\xbf\r\n// Flags: -DSTATUS=3 \r\nint main(void) { return STATUS; }\r\n"
    )
    (directory / "endless.c").write_text("int main(void) { for (;;); }")
    (directory / "varies.c").write_text(
        '#include <unistd.h>\n#include <stdio.h>\nint main(void) { printf("%d", getpid()); }'
    )
    (directory / "address.c").write_text(
        '// flags: -no-pie\n#include <stdio.h>\nint main(void) { printf("%p", main); }'
    )
    assert (
        run_process("gcc", "-xc", "-", "-o", directory / "<plain>", input="int main(void) { return 0; }").returncode
        == 0
    )
    result = run_aslp("verify", "--corpus", directory, "--timeout", 1, "--junit", tmp_path / "report.xml")
    assert result.returncode == 1 and result.stdout.endswith("1 passed, 3 failed, 1 skipped\n")
    cases = {
        case.get("name"): [child.get("message") for child in case]
        for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    }
    assert cases["windows.c"] == []
    assert "-Wl,-q" in cases["<plain>"][0] and "finish" in cases["endless.c"][0] and "output" in cases["address.c"][0]
    assert_refused(run_aslp("verify", "--corpus", tmp_path / "missing"), "missing: No such file")


def test_a_changed_status_fails_even_if_the_output_varies(tmp_path):
    source = """// flags: -fno-pie -no-pie
    #include <stdio.h>
    #include <unistd.h>
    int main(void) { printf("%d", getpid()); return (unsigned long)main >> 20 != 4; }"""
    (tmp_path / "varies.c").write_text(source)
    result = run_aslp("verify", "--corpus", tmp_path)
    assert result.returncode == 1 and "its status is 1, not 0" in result.stdout
