"""Restore data rebuilds the prepared file, including the bytes that a rewrite overwrites or omits."""

import pytest

from aslp_rewrite.options import Options
from aslp_rewrite.pipeline import DebugPolicy, permute_file, rebuild_prepared_bytes
from aslp_rewrite.prepared_file import open_stored

CALL = "function f; call g; ret; end f; function g; ret; end g\n"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (CALL, ["-m32", "-no-pie"]),
        ("function jumps; .byte 0xeb, f - . - 1; end jumps\n" + CALL, []),
        (CALL + "object a, .quad f; object b, .quad g", ["-pie", "-Wl,-z,pack-relative-relocs"]),
        (CALL + '.section .gnu_debugdata, ""; .asciz "symbols"', []),
    ],
    ids=["padding", "thunk", "relr", "omitted-section"],
)
def test_every_generation_restores_to_the_prepared_bytes(link, text, flags):
    sample = link(text, *flags)
    file, policy = sample.file, DebugPolicy(rewrite=False, keep_original=True, allow_loss=False)
    for seed in range(3):
        file = open_stored(permute_file(file, Options(), seed, policy).elf)
        assert bytes(file.elf.data) != sample.prepared.data
        assert bytes(rebuild_prepared_bytes(file)) == sample.prepared.data
