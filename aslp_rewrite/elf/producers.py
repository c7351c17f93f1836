"""The compilers and linkers that the .comment section names. Assemblers, GNU ld and gold add no entry."""

from aslp_rewrite.elf.file import ElfFile

_LINKER_PREFIXES = (b"Linker: ", b"mold ")


def _read_comments(elf: ElfFile) -> list[bytes]:
    section = elf.get_section_by_name(".comment")
    return [entry for entry in elf.get_contents(section).tobytes().split(b"\0") if entry] if section else []


def is_linked_by_lld_or_mold(elf: ElfFile) -> bool:
    return any(entry.startswith(_LINKER_PREFIXES) for entry in _read_comments(elf))


def is_gcc_the_only_compiler(elf: ElfFile) -> bool:
    compilers = [entry for entry in _read_comments(elf) if not entry.startswith(_LINKER_PREFIXES)]
    return bool(compilers) and all(entry.startswith(b"GCC: ") for entry in compilers)
