"""The dynamic section."""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile, read_string
from aslp_rewrite.util.arrays import AnyArray


def read_dynamic_entries(elf: ElfFile) -> AnyArray:
    """Return the entries before DT_NULL, as a view of the file."""
    section = elf.get_section_by_type(c.SHT_DYNAMIC)
    if section is None:
        return np.zeros(0, elf.format.dynamic)
    rows = elf.read_table(section, elf.format.dynamic)
    ends = np.flatnonzero(rows["tag"] == c.DT_NULL)
    return rows[: ends[0]] if len(ends) else rows


def read_dynamic_values(elf: ElfFile) -> dict[int, int]:
    return dict(read_dynamic_entries(elf).tolist())


def read_dynamic_strings(elf: ElfFile, tags: tuple[int, ...]) -> list[str]:
    section = elf.get_section_by_type(c.SHT_DYNAMIC)
    strings = elf.get_contents(elf.sections[section.link]).tobytes() if section else b""
    return [read_string(strings, value) for tag, value in read_dynamic_entries(elf).tolist() if tag in tags]


def is_library(elf: ElfFile) -> bool:
    values = read_dynamic_values(elf)
    if elf.type != c.ET_DYN or values.get(c.DT_FLAGS_1, 0) & c.DF_1_PIE:
        return False
    return c.DT_SONAME in values or elf.get_segment(c.PT_INTERP) is None
