"""Finds and repairs stale section indices in .dynsym.

Stripping a file that has static relocations renumbers its sections, and leaves .dynsym as it was. The loader ignores
those indices, but the linker does not: programs that are linked against such a library can read wrong data.
"""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.errors import AslpError
from aslp_rewrite.util.arrays import AnyArray, BoolArray, Int64Array, find_floor_index, to_int64


class _DefinedSymbols:
    """The entries of .dynsym that name a section. SymbolTable would reject an index that is out of range."""

    def __init__(self, elf: ElfFile) -> None:
        section, tls = elf.get_section_by_type(c.SHT_DYNSYM), elf.get_segment(c.PT_TLS)
        self._sections = elf.sections
        self.table: AnyArray = elf.read_table(section, elf.format.symbol) if section else np.zeros(0, elf.format.symbol)
        self.rows = np.flatnonzero((self.table["shndx"] != c.SHN_UNDEF) & (self.table["shndx"] < c.SHN_LORESERVE))
        entries = self.table[self.rows]
        self._type, self._has_size = entries["info"] & 0xF, entries["size"] != 0
        self._address = to_int64(entries["value"]) + (self._type == c.STT_TLS) * (tls.address % (1 << 62) if tls else 0)
        self.stated_index = to_int64(entries["shndx"])
        self.nearest_index = np.where(self._type == c.STT_TLS, self._find_nearest(True), self._find_nearest(False))

    def _find_nearest(self, is_tls: bool) -> Int64Array:
        """Return the last loaded section that starts at or before each address."""
        candidates = [
            (section.address, index)
            for index, section in enumerate(self._sections)
            if section.is_alloc and section.size and (section.flags & c.SHF_TLS if is_tls else not section.is_tbss)
        ]
        starts, indices = to_int64(sorted(candidates) or [(0, 0)]).T
        return to_int64(indices[find_floor_index(starts, self._address).clip(0)])

    def _is_within(self, indices: Int64Array) -> BoolArray:
        bounds = to_int64([*((section.address, section.end) for section in self._sections), (0, -1)])
        start, end = bounds[indices.clip(max=len(self._sections))].T
        result: BoolArray = (start <= self._address) & (self._address + self._has_size <= end)
        return result

    def _get_flag(self, flags: list[bool], indices: Int64Array) -> BoolArray:
        result: BoolArray = np.array([*flags, False])[indices.clip(max=len(flags))]
        return result

    def find_mismatches(self) -> BoolArray:
        """Return a mask of the symbols whose st_shndx names a section of the wrong address range or kind.

        A section without SHF_ALLOC starts at 0, so its range alone can seem to contain an address.
        """
        is_loaded = self._get_flag([section.is_alloc for section in self._sections], self.stated_index)
        is_tls = self._get_flag([bool(section.flags & c.SHF_TLS) for section in self._sections], self.stated_index)
        has_wrong_kind = np.where(
            is_loaded, self._has_size & (is_tls != (self._type == c.STT_TLS)), self._is_within(self.nearest_index)
        )
        result: BoolArray = has_wrong_kind | ~self._is_within(self.stated_index)
        return result

    def find_stale(self) -> BoolArray:
        """Return `find_mismatches` without what linkers emit: boundary symbols, and IFUNCs at their PLT entries."""
        is_boundary = (self._type == c.STT_NOTYPE) & ~self._has_size
        is_plt_entry = self._get_flag(["plt" in s.name and s.is_executable for s in self._sections], self.nearest_index)
        is_loaded = self._get_flag([section.is_alloc for section in self._sections], self.stated_index)
        result: BoolArray = self.find_mismatches() & ~(is_loaded & (is_boundary | is_plt_entry))
        return result


def repair_section_indices(elf: ElfFile) -> ElfFile:
    """Return `elf` itself if no index is stale, or else a copy in which each symbol's address decides."""
    if not _DefinedSymbols(elf).find_stale().any():
        return elf
    repaired = ElfFile(elf.data.copy())
    symbols = _DefinedSymbols(repaired)
    # Index 0 would make the symbol undefined.
    is_repairable = symbols.find_mismatches() & (symbols.nearest_index > 0) & (symbols.nearest_index < c.SHN_LORESERVE)
    symbols.table["shndx"][symbols.rows[is_repairable]] = symbols.nearest_index[is_repairable]
    require_valid_section_indices(repaired)
    return repaired


def require_valid_section_indices(elf: ElfFile) -> None:
    symbols = _DefinedSymbols(elf)
    for index in np.flatnonzero(symbols.find_stale())[:1]:
        cause = f".dynsym entry {symbols.rows[index]} has the stale st_shndx={symbols.stated_index[index]}"
        raise AslpError(
            f"{cause}, so programs linked against it could read wrong data",
            "run `aslp-rewrite prepare --package` before anything strips it",
        )
