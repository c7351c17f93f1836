"""Looks symbols up by address and by name."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.util.arrays import BoolArray


class SymbolLookup:
    def __init__(self, elf: ElfFile) -> None:
        section = elf.get_section_by_type(c.SHT_SYMTAB) or elf.get_section_by_type(c.SHT_DYNSYM)
        self._symbols = SymbolTable(elf, section) if section else None

    @cached_property
    def _addresses_by_name(self) -> dict[str, set[tuple[bool, int]]]:
        addresses = defaultdict(set)
        if symbols := self._symbols:
            for row in np.flatnonzero(_has_address(symbols)).tolist():
                addresses[symbols.get_name(row)].add((bool(symbols.is_local[row]), int(symbols.value[row])))
        return addresses

    def find_address(self, name: str) -> int | None:
        """Return None if the name is ambiguous. A global symbol hides local ones, as in the dynamic table."""
        candidates = self._addresses_by_name.get(name, set())
        candidates = {(is_local, address) for is_local, address in candidates if not is_local} or candidates
        return min(candidates)[1] if len(candidates) == 1 else None

    def find_symbol(self, address: int) -> tuple[str | None, int]:
        """Return the name and start of the symbol that contains `address`."""
        symbols = self._symbols
        if symbols is None:
            return None, 0
        contains = (symbols.value <= address) & (address < symbols.value + symbols.size.clip(1))
        rows = np.flatnonzero(contains & _has_address(symbols))
        if not len(rows):
            return None, 0
        # Prefer a symbol with a size, and then a global one.
        row = int(rows[np.lexsort((symbols.is_local[rows], symbols.size[rows] == 0))[0]])
        return symbols.get_name(row), int(symbols.value[row])


def _has_address(symbols: SymbolTable) -> BoolArray:
    result: BoolArray = (symbols.section > 0) & (symbols.type != c.STT_TLS) & (symbols.type != c.STT_SECTION)
    return result
