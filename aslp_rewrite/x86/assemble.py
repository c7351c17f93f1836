"""Assembles the instructions of edits with keystone. Only `prepare` needs it, since a map stores the bytes."""

from functools import cache


@cache
def assemble_instructions(source: str, word_size: int) -> bytes:
    """Return the machine code of `source`, in Intel syntax, at address 0."""
    import keystone

    assembler = keystone.Ks(keystone.KS_ARCH_X86, keystone.KS_MODE_64 if word_size == 8 else keystone.KS_MODE_32)
    encoding, _ = assembler.asm(source)
    return bytes(encoding)


def assemble_near_jump(word_size: int) -> bytes:
    """Return `jmp rel32` with a displacement of zero."""
    return assemble_instructions("jmp 0x10000", word_size)[:-4] + bytes(4)
