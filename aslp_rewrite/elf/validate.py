"""Rejects a file that is not exactly one complete, linked program or library."""

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import MAX_ADDRESS, ElfFile
from aslp_rewrite.errors import DamagedError, UnsupportedError


def validate_file_type(elf: ElfFile) -> None:
    if elf.type == c.ET_REL:
        raise UnsupportedError("an object file, not a linked one", "link it with -Wl,-q and permute the result")
    if elf.type not in (c.ET_EXEC, c.ET_DYN):
        raise UnsupportedError(
            f"e_type={elf.type} is neither a program nor a library", "name a linked program or library"
        )
    if elf.header["entry"] > MAX_ADDRESS:
        raise DamagedError(f"e_entry={int(elf.header['entry']):#x} is not a user-space address")
    if not elf.loads:
        raise DamagedError("it has no loadable segment")
    end = max(
        int(elf.header["shoff"]) + len(elf.sections) * elf.format.section.itemsize,
        *(load.offset + load.filesz for load in elf.loads),
        *(section.offset + section.size for section in elf.sections if section.file_size),
    )
    if end > len(elf.data):
        sizes = f"it ends at offset {end:#x} of {len(elf.data):#x}"
        raise DamagedError(f"a segment lies past the end of the file, which may be truncated ({sizes})")
    if elf.sections and elf.data[end:].any():
        cause = f"{len(elf.data) - end} bytes are appended to it, such as a signature or payload"
        raise UnsupportedError(cause, "append them after the rewrite")


def validate_section_offsets(elf: ElfFile) -> None:
    """Raise DamagedError unless a PT_LOAD maps the bytes of each allocated section to the section's address."""
    for section in elf.sections:
        if section.is_alloc and section.file_size:
            loads = (load for load in elf.loads if load.address <= section.address <= load.end - section.size)
            if not any(section.offset - section.address == load.offset - load.address for load in loads):
                fields = f"sh_addr={section.address:#x} and sh_offset={section.offset:#x}"
                raise DamagedError(f"section {section.name} has {fields}, which no PT_LOAD maps")
