"""Helpers that build and run real programs. A missing tool fails the test."""

import itertools
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "corpus" / "cases"
PROGRAMS = ROOT / "corpus" / "programs"
COMMAND = str(Path(sys.executable).parent / "aslp-rewrite")
FIXED = ("-fno-pie", "-no-pie")
LLD = ("-B/usr/lib/llvm-19/bin", "-fuse-ld=lld")
# tests/run installs current compilers and linkers here.
TOOLCHAIN = ROOT / ".venv" / "toolchain"
NEW_GCC = str(TOOLCHAIN / "bin" / "x86_64-conda-linux-gnu-gcc")
NEW_LLD = (f"-B{TOOLCHAIN}/bin", "-fuse-ld=lld")
NEW_MOLD = (f"-B{TOOLCHAIN}/bin", "-fuse-ld=mold")


def run_process(*command, **options):
    return subprocess.run(
        [str(argument) for argument in command], capture_output=True, text=True, timeout=300, **options
    )


def get_output(*command, **options):
    """Return the standard output of `command`, which must exit with 0."""
    result = run_process(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_aslp(*arguments, **options):
    return run_process(COMMAND, *arguments, **options)


def build_program(output, source, *flags, compiler="gcc"):
    """Compile `source` to `output` with -O2 -Wl,-q. `source` is a path, or C text (C++ for g++ and clang++)."""
    if isinstance(source, str):
        path = output.with_name(output.name + (".cc" if "++" in compiler else ".c"))
        path.write_text(source)
        source = path
    get_output(compiler, "-O2", "-Wl,-q", source, *flags, "-o", output)
    return output


def read_symbol_addresses(path):
    """Return the address of each symbol that `path` defines, by name."""
    rows = (line.split() for line in get_output("nm", "--defined-only", path).splitlines())
    return {row[2]: int(row[0], 16) for row in rows if len(row) == 3}


def _assert_one_line_error(result, expected_status, fragments):
    assert result.returncode == expected_status, result.stdout + result.stderr
    assert result.stderr.startswith("aslp-rewrite: ") and result.stderr.count("\n") == 1, result.stderr
    assert "internal error" not in result.stderr
    for fragment in fragments:
        assert fragment and fragment in result.stderr


def assert_refused(result, message, *more_messages):
    """Assert status 1 and a one-line error that contains every message."""
    _assert_one_line_error(result, 1, (message, *more_messages))


def assert_usage_error(result, message):
    """Assert status 2 and a one-line error that contains `message`."""
    _assert_one_line_error(result, 2, (message,))


def compute_separated_fraction(original, rewritten, symbol_types="tTwW"):
    """Return the fraction of adjacent symbols whose distance changed, among those with nm type in `symbol_types`."""

    def read_sized_symbols(path):
        rows = [line.split() for line in get_output("nm", "-S", "--defined-only", path).splitlines()]
        rows = [row for row in rows if len(row) == 4 and row[2] in symbol_types]
        name_counts = Counter(row[3] for row in rows)
        return {row[3]: int(row[0], 16) for row in rows if name_counts[row[3]] == 1}

    old, new = read_sized_symbols(original), read_sized_symbols(rewritten)
    names = sorted({address: name for name, address in old.items()}.values(), key=old.get)
    pairs = list(itertools.pairwise(names))
    return sum(new[upper] - new[lower] != old[upper] - old[lower] for lower, upper in pairs) / len(pairs)
