"""Programs built from third-party code: assembly-heavy libraries, Rust, and C++ across libraries."""

import os

import pytest
from support import FIXED, LLD, PROGRAMS, build_program, compute_separated_fraction, get_output

import aslp_rewrite
from aslp_rewrite.verify.compare import verify


def rewrite_and_verify(original, rewritten, min_separated_fraction=0.8):
    assert aslp_rewrite.rewrite(original, rewritten, 1).notices == []
    assert verify(original, rewritten).differences == []
    assert compute_separated_fraction(original, rewritten) >= min_separated_fraction
    return rewritten


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("openssl.c", ["-l:libcrypto.a"]),
        ("openssl.c", ["-lcrypto", "-static"]),
        ("sqlite.c", ["-l:libsqlite3.a", "-lm", *LLD]),
        ("zstd.c", ["-l:libzstd.a", *FIXED]),
    ],
)
def test_static_libraries(tmp_path, source, flags):
    original = build_program(tmp_path / "original", PROGRAMS / source, *flags)
    rewritten = rewrite_and_verify(original, tmp_path / "rewritten")
    # OpenSSL picks other assembly when it is told that the processor lacks features.
    for features in ({}, {"OPENSSL_ia32cap": "0:0"}, {"OPENSSL_ia32cap": "~0x200000200000000:~0x20000000"}):
        assert get_output(rewritten, env=features) == get_output(original, env=features) != ""


@pytest.mark.parametrize("arch", ["-m64", "-m32"])
@pytest.mark.parametrize("lto", ["-flto", "-flto=thin"])
@pytest.mark.parametrize(
    "feature", ["-fsanitize=cfi", "-fwhole-program-vtables", "-fexperimental-relative-c++-abi-vtables"]
)
def test_tables_that_clang_lays_out_stay_contiguous(tmp_path, feature, lto, arch):
    flags = ["-fvisibility=hidden", feature, lto, arch, *LLD]
    original = build_program(tmp_path / "original", PROGRAMS / "cfi.cc", *flags, compiler="clang++-19")
    assert get_output(rewrite_and_verify(original, tmp_path / "rewritten", 0.2)) == "21\n"


def test_jump_table_entries_with_sizes_of_their_own_stay_together(tmp_path):
    """As clang 22 emits them."""
    entry = ".globl e{0}; .type e{0}, @function; e{0}: jmp abort@PLT; int3; int3; int3; .size e{0}, 8;"
    source = f'__asm__(".text; .balign 8; {"".join(map(entry.format, range(6)))}");'
    source += "extern char e0[], e5[]; char *volatile first = e0, *volatile last = e5;"
    original = build_program(tmp_path / "original", source + "int main(void) { return last - first != 40; }")
    for seed in range(5):
        aslp_rewrite.rewrite(original, tmp_path / "rewritten", seed)
        assert get_output(tmp_path / "rewritten") == ""


@pytest.mark.parametrize("scope", ["local", "globl"])
def test_assembly_that_jumps_by_a_table_of_distances(tmp_path, scope):
    function = ".type {0}, @function; {0}: {1}; .size {0}, . - {0};"
    text = function.format("pick", "lea pick(%rip), %rax; lea table(%rip), %rdx; add (%rdx,%rdi,8), %rax; jmp *%rax")
    text += "".join(function.format(f"case{n}", f"mov ${n}, %edi; jmp abs@PLT") for n in range(3))
    text += ".section .rodata; table: .quad case0 - pick, case1 - pick, case2 - pick; .text"
    source = f'__asm__(".text; .{scope} pick; {text}"); int pick(long);'
    source += "".join(f"int other{n}(void) {{ return {n}; }}" for n in range(20))
    original = build_program(
        tmp_path / "original", source + "int main(void) { return pick(0) + pick(1) * pick(2) != 2; }"
    )
    for seed in range(5):
        assert aslp_rewrite.rewrite(original, tmp_path / "rewritten", seed).code_units > 20
        assert get_output(tmp_path / "rewritten") == ""


def test_rust_unwinds_a_panic_in_threads(tmp_path):
    get_output("rustc", "-O", "-g", "-Clink-arg=-Wl,-q", PROGRAMS / "panic.rs", "-o", tmp_path / "original")
    rewritten = rewrite_and_verify(tmp_path / "original", tmp_path / "rewritten")
    assert "dropped 3" in get_output(rewritten) == get_output(tmp_path / "original")


@pytest.mark.parametrize("flags", [(), ("-m32",), LLD, ("-fuse-ld=gold",)], ids=" ".join)
def test_exception_crosses_two_libraries(tmp_path, flags):
    old, new, source = tmp_path / "old", tmp_path / "new", PROGRAMS / "throw.cc"
    old.mkdir(), new.mkdir()
    (tmp_path / "versions").write_text("OLD {}; NEW {} OLD;")
    library = ["-shared", "-fPIC", "-Wl,--hash-style=both", f"-L{old}", *flags]
    build_program(
        old / "libinner.so", source, "-DINNER", *library, f"-Wl,--version-script={tmp_path}/versions", compiler="g++"
    )
    build_program(old / "libouter.so", source, "-DOUTER", *library, "-linner", compiler="g++")
    build_program(old / "program", source, f"-L{old}", "-louter", "-linner", *FIXED, *flags, compiler="g++")
    for name in ("libinner.so", "libouter.so", "program"):
        rewrite_and_verify(old / name, new / name, 0.5 * (name != "program"))
    expected = "104\ncode 1, 203\ncode 2, 303\n41\n42\n"
    assert get_output(new / "program", env={**os.environ, "LD_LIBRARY_PATH": str(new)}) == expected
    relinked = build_program(new / "relinked", source, f"-L{new}", "-louter", "-linner", *FIXED, *flags, compiler="g++")
    assert get_output(relinked, env={**os.environ, "LD_LIBRARY_PATH": str(new)}) == expected
