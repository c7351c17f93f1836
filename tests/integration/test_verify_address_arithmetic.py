"""`verify` must pass correct outputs whose addresses are unusual."""

from support import FIXED, build_program, get_output, read_symbol_addresses

import aslp_rewrite
from aslp_rewrite.verify.compare import verify


def test_passes_an_i386_shift_above_2_gib(tmp_path):
    source = """
    static char first[2000000000];
    char second[1000000000];
    int count, table[9];
    int main(int argc, char **argv)
    {
        volatile char *p = first, *q = second;
        p[0] = q[sizeof second - 1] = count = table[argc] = 1;
        return p[0] - count;
    }
    """
    original, rewritten = build_program(tmp_path / "original", source, "-m32", *FIXED), tmp_path / "rewritten"
    old_addresses, shifts = read_symbol_addresses(original), []
    for seed in range(1, 7):
        aslp_rewrite.rewrite(original, rewritten, seed)
        new_addresses = read_symbol_addresses(rewritten)
        shifts += [abs(new_addresses[name] - old_addresses[name]) for name in ("first", "second", "count", "table")]
        assert get_output(rewritten) == ""
        assert verify(original, rewritten).differences == []
    assert max(shifts) > 1 << 31


def test_passes_an_aligned_load_that_starts_below_its_first_section(tmp_path):
    source = """
    #include <stdint.h>
    #include <stdio.h>
    __thread char first = 1, aligned[9] __attribute__((aligned(8192)));
    int main(void)
    {
        volatile uintptr_t p = (uintptr_t)aligned;
        aligned[8] = 2;
        printf("%d %d", first, (int)(p % 8192));
    }
    """
    original = build_program(tmp_path / "original", source, "-static", "-fuse-ld=gold", compiler="musl-gcc")
    for seed in (1, 2, 3):
        aslp_rewrite.rewrite(original, tmp_path / "rewritten", seed)
        assert get_output(tmp_path / "rewritten") == "1 0"
        assert verify(original, tmp_path / "rewritten").differences == []
