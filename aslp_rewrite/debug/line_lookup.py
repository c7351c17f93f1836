"""The source line of an address. dwarf/ finds the compile unit, and pyelftools reads that unit's line table."""

import bisect
import io
import itertools
import os
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from elftools.elf.elffile import ELFFile

from aslp_rewrite.dwarf.lists import read_code_ranges
from aslp_rewrite.dwarf.sections import DebugSections
from aslp_rewrite.dwarf.units import read_units
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.writer import NewSection, assemble_file, to_byte_array
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import to_int64

_REQUIRED_SECTIONS = (".debug_abbrev", ".debug_line")


class _LineRange(NamedTuple):
    start: int
    end: int
    path: str
    line: int


class LineLookup:
    def __init__(self, elf: ElfFile) -> None:
        self._sections = DebugSections(elf)
        units = [unit for unit in read_units(self._sections) if unit.section == ".debug_info"]
        ranges = [
            (unit.offset, start, end)
            for unit in units
            for start, end in zip(*read_code_ranges(self._sections, unit), strict=True)
            # Discarded code is marked by a range that starts at 0 or 1.
            if start > 1
        ]
        self._unit_offsets, self._starts, self._ends = to_int64(ranges).reshape(-1, 3).T
        self._get_rows = cache(self._read_rows)

    @cached_property
    def _dwarf(self) -> Any:
        """pyelftools cannot decompress zstd, so it gets the sections decompressed."""
        sections = self._sections
        plain = [
            NewSection(
                header._replace(name=name, flags=header.flags & ~c.SHF_COMPRESSED), to_byte_array(sections[name])
            )
            for name, header in sections.headers.items()
        ]
        data = assemble_file(sections.elf, sections.elf.format.header.itemsize, [], plain)
        data[: sections.elf.format.header.itemsize].view(sections.elf.format.header)["phnum"] = 0
        return ELFFile(io.BytesIO(data.data)).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)

    def find_line(self, address: int) -> tuple[str | None, int]:
        for unit_offset in self._unit_offsets[np.flatnonzero((self._starts <= address) & (address < self._ends))]:
            rows = self._get_rows(int(unit_offset))
            index = bisect.bisect_right(rows, address, key=lambda row: row.start) - 1
            if index >= 0 and address < rows[index].end:
                return rows[index].path, rows[index].line
        return None, 0

    def _read_rows(self, unit_offset: int) -> list[_LineRange]:
        """Return the rows that cover code, sorted by address."""
        for name in _REQUIRED_SECTIONS:
            if not self._sections[name]:
                raise DamagedError(f"it has .debug_info, but no {name}")
        description = f"the line table of the unit at .debug_info+{unit_offset:#x}"
        try:
            program = self._dwarf.line_program_for_CU(self._dwarf.get_CU_at(unit_offset))
            if program is None:
                return []
            states = [entry.state for entry in program.get_entries() if entry.state]
            paths = _list_paths(program.header)
        # pyelftools does not validate its input, so damage can raise any exception in it.
        except Exception as error:
            raise DamagedError(f"{description} cannot be read ({error!r})") from error
        rows = []
        for state, following in _pair_live_states(states):
            if state.file not in paths:
                raise DamagedError(f"{description} has a row with file={state.file}, which names no file")
            rows.append(_LineRange(state.address, following.address, paths[state.file], state.line))
        return sorted(rows, key=lambda row: row.start)


def _pair_live_states(states: list[Any]) -> list[tuple[Any, Any]]:
    """Pair each row that covers code with its successor."""
    pairs, is_discarded = [], None
    for state, following in itertools.pairwise(states):
        is_discarded = state.address <= 1 if is_discarded is None else is_discarded
        if state.end_sequence:
            is_discarded = None
        elif not is_discarded and state.address < following.address:
            pairs.append((state, following))
    return pairs


def _list_paths(header: Any) -> dict[int, str]:
    """Before DWARF 5 both tables count from 1, and directory 0 is the one that the compiler ran in."""
    first = int(header["version"] < 5)
    directories = [b""] * first + list(header["include_directory"])
    return {
        index: os.fsdecode(os.path.join(directories[entry.dir_index], entry.name))
        for index, entry in enumerate(header["file_entry"], first)
    }
