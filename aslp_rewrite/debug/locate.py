"""Translates a permuted file's addresses to the original's, with symbol and line, and back."""

import re
from functools import cached_property
from typing import NamedTuple

from aslp_rewrite.debug.line_lookup import LineLookup
from aslp_rewrite.debug.sources import DebugSource
from aslp_rewrite.debug.symbol_lookup import SymbolLookup
from aslp_rewrite.debug.target import DebugTarget
from aslp_rewrite.errors import add_path_context
from aslp_rewrite.model.address_map import build_address_map
from aslp_rewrite.model.rewrite_map import Layout

_MAX_CALL_SIZE = 7
_DIRECT_CALL = re.compile(rb"\xe8....\Z", re.DOTALL)
# Opcode FF /2, by the size that its ModRM byte implies.
_INDIRECT_CALL = re.compile(
    rb"\xff(?:[\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x53\x55-\x57].|\x54..|[\x15\x90-\x93\x95-\x97]....|[\x14\x94].....)\Z",
    re.DOTALL,
)


class Location(NamedTuple):
    """One address in both layouts, with its symbol and source line if they are known."""

    permuted: int  # with the load bias, if a process or core was given
    original: int
    symbol: str | None
    offset: int
    source: str | None
    line: int


class _SharedLookups:
    """The lookup tables that the locators for all layouts of one file share."""

    def __init__(self, target: DebugTarget, source: DebugSource) -> None:
        rewrite_map = target.file.rewrite_map
        self.source = source
        self.original_units = build_address_map(rewrite_map, rewrite_map.linked)
        self.source_units = build_address_map(rewrite_map, source.laid_out.layout)
        self.is_code = rewrite_map.repeat_per_unit([region.is_code for region in rewrite_map.regions])
        self.locators: dict[bytes, Locator | None] = {}

    @cached_property
    def lines(self) -> LineLookup:
        return LineLookup(self.source.laid_out.elf)

    @cached_property
    def symbols(self) -> SymbolLookup:
        return SymbolLookup(self.source.laid_out.elf)


class Locator:
    """Translates addresses between the layout of `target` and the original layout."""

    def __init__(self, target: DebugTarget, source: DebugSource, shared: _SharedLookups | None = None) -> None:
        self.target, self._rewrite_map = target, target.file.rewrite_map
        self._shared = shared or _SharedLookups(target, source)
        self._units = build_address_map(self._rewrite_map, target.layout)

    def select_layout(self, build_id: bytes) -> "Locator | None":
        """Return None if no layout of the file is known to have `build_id`."""
        locators = self._shared.locators
        if build_id not in locators:
            with add_path_context(self.target.path):
                layout = self.target.layouts.find_layout(build_id)
            target = layout and self.target._replace(layout=layout, build_id=build_id)
            locators[build_id] = Locator(target, self._shared.source, self._shared) if target else None
        return locators[build_id]

    def locate_permuted(self, address: int, may_return: bool = False) -> Location | None:
        """`address` has no load bias. With `may_return`, it can be a return address."""
        unit = self._units.find_unit(address)
        preceding_code = self._read_code_before(address) if may_return else b""
        # The bytes before a unit's start are another function's, where only a call that never returns is evidence.
        is_unit_start = unit is not None and address == self.target.layout.address[unit]
        follows_call = bool(
            _DIRECT_CALL.search(preceding_code) or (not is_unit_start and _INDIRECT_CALL.search(preceding_code))
        )
        unit = self._units.find_unit(address - 1) if follows_call else unit
        if unit is None:
            return None
        return self._describe_offset(unit, address - int(self.target.layout.address[unit]), follows_call)

    def locate_original(self, address: int) -> Location | None:
        unit = self._shared.original_units.find_unit(address)
        return (
            None
            if unit is None
            else self._describe_offset(unit, address - int(self._rewrite_map.units.start[unit]), False)
        )

    def find_symbol_address(self, name: str) -> int | None:
        """Return the address of the symbol `name` in this layout, without the load bias."""
        source = self._shared.source
        with add_path_context(source.path):
            address = self._shared.symbols.find_address(name)
        unit = None if address is None else self._shared.source_units.find_unit(address)
        if address is None or unit is None:
            return None
        return address + int(self.target.layout.address[unit] - source.laid_out.layout.address[unit])

    def is_return_address(self, address: int) -> bool:
        code = self._read_code_before(address)
        return bool(_DIRECT_CALL.search(code) or _INDIRECT_CALL.search(code))

    def _read_code_before(self, address: int) -> bytes:
        """Read from the file on disk, since a unit has the same opcodes in every layout."""
        unit, file = self._units.find_unit(address - 1), self.target.file
        if unit is None or not self._shared.is_code[unit]:
            return b""
        offset = address - int(self.target.layout.address[unit])
        size = min(offset, _MAX_CALL_SIZE)
        return file.elf.read_bytes(int(file.layout.address[unit]) + offset - size, size).tobytes()

    def _describe_offset(self, unit: int, offset: int, follows_call: bool) -> Location:
        """Return the location at `offset` in `unit`. With `follows_call`, the symbol and line are the call's."""

        def get_address(layout: Layout) -> int:
            return int(layout.address[unit]) + offset

        source_address = get_address(self._shared.source.laid_out.layout)
        with add_path_context(self._shared.source.path):
            symbol, start = self._shared.symbols.find_symbol(source_address - follows_call)
            source, line = self._shared.lines.find_line(source_address - follows_call)
        permuted = get_address(self.target.layout) + self.target.bias
        symbol_offset = source_address - start if symbol else 0
        return Location(permuted, get_address(self._rewrite_map.linked), symbol, symbol_offset, source, line)
