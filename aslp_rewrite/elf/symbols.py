"""A symbol table as columns, with extended section indices resolved."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile, Section, encode_text, read_string
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.util.arrays import AnyArray, BoolArray, Int64Array, is_in_sorted, to_int64, view_unaligned

MAX_SYMBOLS = 50_000_000

# Reserved indices are kept as negative numbers, since a large file has real sections with those numbers.
_RESERVED_BIAS = 0x10000
ABSOLUTE = c.SHN_ABS - _RESERVED_BIAS


class SymbolTable:
    def __init__(self, elf: ElfFile, section: Section) -> None:
        self.rows = elf.read_table(section, elf.format.symbol)
        if len(self.rows) > MAX_SYMBOLS:
            cause = f"{section.name} has {len(self.rows):,} entries, more than the limit of {MAX_SYMBOLS:,} symbols"
            raise UnsupportedError(cause, "split it into libraries")
        self._strings = elf.get_contents(elf.sections[section.link])
        self.value, self.size = to_int64(self.rows["value"]), to_int64(self.rows["size"])
        self.type = self.rows["info"] & 0xF
        self.is_local: BoolArray = self.rows["info"] >> 4 == c.STB_LOCAL
        self.section = _read_section_indices(elf, section, self.rows)
        if not len(self.rows):
            raise DamagedError(f"{section.name} has sh_size=0, and so lacks the null symbol")
        for index in np.flatnonzero(self.section >= len(elf.sections))[:1]:
            fields = f"st_shndx={self.section[index]}, but e_shnum={len(elf.sections)}"
            raise DamagedError(f"{section.name} entry {index} has {fields}")
        for index in np.flatnonzero(self.rows["name"] > len(self._strings))[:1]:
            raise DamagedError(f"{section.name} entry {index} has st_name={self.rows['name'][index]}, past its strings")

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _text(self) -> bytes:
        return self._strings.tobytes() + bytes(8)

    @cached_property
    def _name_prefixes(self) -> Int64Array:
        """The first eight bytes of each name, which rule out nearly every symbol at once."""
        return to_int64(view_unaligned(np.frombuffer(self._text, np.uint8), "<i8")[self.rows["name"]])

    @property
    def is_function(self) -> BoolArray:
        mask: BoolArray = (self.type == c.STT_FUNC) | (self.type == c.STT_GNU_IFUNC)
        return mask

    def get_name(self, index: int) -> str:
        """Return the name of symbol `index`, without the version that GNU ld appends to imported names."""
        return read_string(self._text, int(self.rows["name"][index])).partition("@")[0]

    def has_prefix(self, prefix: str) -> BoolArray:
        raw = encode_text(prefix)
        prefix_bits = np.uint64((1 << 8 * min(len(raw), 8)) - 1).astype(np.int64)
        mask: BoolArray = self._name_prefixes & prefix_bits == int.from_bytes(raw[:8], "little")
        if len(raw) > 8:
            rows = np.flatnonzero(mask)
            mask[rows] = [self._text.startswith(raw, offset) for offset in self.rows["name"][rows].tolist()]
        return mask

    def contains_text(self, text: str) -> BoolArray:
        """Return a mask of the symbols whose name contains `text`."""
        matches = [match.start() for match in re.finditer(re.escape(encode_text(text)), self._text)]
        name_starts = to_int64([self._text.rfind(b"\0", 0, offset) + 1 for offset in matches])
        offsets = to_int64(self.rows["name"])
        following = np.searchsorted(to_int64(matches), offsets)
        mask: BoolArray = np.append(name_starts, len(self._text))[following] <= offsets
        return mask

    def has_name(self, names: Iterable[str]) -> BoolArray:
        expected = set(names)
        # Three bytes, since "end" is the shortest name that callers look up.
        short_prefixes = to_int64(
            sorted({int.from_bytes(encode_text(name)[:3], "little") for name in expected if len(name) < 8})
        )
        long_prefixes = to_int64(
            sorted({int.from_bytes(encode_text(name)[:8], "little") for name in expected if len(name) >= 8})
        )
        mask = is_in_sorted(self._name_prefixes & 0xFFFFFF, short_prefixes) | is_in_sorted(
            self._name_prefixes, long_prefixes
        )
        rows = np.flatnonzero(mask)
        mask[rows] = [self.get_name(row) in expected for row in rows.tolist()]
        return mask


def _read_section_indices(elf: ElfFile, table: Section, rows: AnyArray) -> Int64Array:
    indices = to_int64(rows["shndx"])
    extended = np.flatnonzero(indices == c.SHN_XINDEX)
    indices[indices >= c.SHN_LORESERVE] -= _RESERVED_BIAS
    if len(extended):
        extension_tables = [s for s in elf.sections if s.type == c.SHT_SYMTAB_SHNDX and elf.sections[s.link] == table]
        if not extension_tables or extension_tables[0].file_size != 4 * len(rows):
            raise DamagedError(f"{table.name} uses SHN_XINDEX, but has no SHT_SYMTAB_SHNDX with {len(rows)} entries")
        indices[extended] = elf.read_table(extension_tables[0], "<u4")[extended]
    return indices


def store_section_indices(rows: AnyArray, indices: Int64Array) -> AnyArray:
    """Write `indices` to the st_shndx of `rows`, and return the matching SHT_SYMTAB_SHNDX table."""
    is_extended = indices >= c.SHN_LORESERVE
    rows["shndx"] = np.where(is_extended, c.SHN_XINDEX, indices % _RESERVED_BIAS)
    return np.where(is_extended, indices, 0).astype("<u4")
