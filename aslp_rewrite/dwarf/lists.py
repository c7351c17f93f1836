"""Reads range lists and location lists, in the forms of DWARF 4 and of DWARF 5."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aslp_rewrite.dwarf import constants as dw
from aslp_rewrite.dwarf.errors import add_record_context, make_unsupported_error, require_offset
from aslp_rewrite.dwarf.expressions import OP_ADDR, find_address_operands
from aslp_rewrite.dwarf.sections import DebugSections
from aslp_rewrite.dwarf.units import CompileUnit, get_contiguous_range, read_indexed_address
from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import Columns, Int64Array, mark_run_starts, to_int64


class ListKind(NamedTuple):
    """Range lists or location lists."""

    dwarf4_section: str
    section: str
    base_attribute: int
    has_expressions: bool
    base_address: int  # the entry kind. DW_*_start_end and DW_*_start_length are the next two

    def get_section_name(self, unit: CompileUnit) -> str:
        return self.section if unit.encoding.version == 5 else self.dwarf4_section


RANGES = ListKind(".debug_ranges", ".debug_rnglists", dw.AT_rnglists_base, False, 5)
LOCATIONS = ListKind(".debug_loc", ".debug_loclists", dw.AT_loclists_base, True, 6)

_BASE_INDEX, _OFFSET_PAIR, _DEFAULT_LOCATION, _VIEW_PAIR = 1, 4, 5, 9
_MAX_ADDRESS = (1 << 62) - 1


@dataclass(frozen=True)
class Entries(Columns):
    field_offset: Int64Array
    expression_offset: Int64Array  # the end of its addresses
    list_offset: Int64Array  # of the list that contains the entry
    begin: Int64Array  # absolute. For an entry that only sets the base, the base
    end: Int64Array  # or -1 for such an entry


class ListReader:
    """Collects the entries of one section's lists."""

    def __init__(self, sections: DebugSections, list_kind: ListKind, name: str) -> None:
        self._sections, self.list_kind, self.name, self.data = sections, list_kind, name, sections[name]
        self._rows: list[int] = []
        self._tables = [np.zeros((0, 5), np.int64)]
        self.operands: list[int] = []  # of DW_OP_addr
        self.ends: dict[int, int] = {}  # of each list

    def read(self, unit: CompileUnit, offsets: Iterable[int]) -> None:
        read_list = self._read_dwarf5_list if unit.encoding.version == 5 else self._read_dwarf4_list
        for offset in offsets:
            if offset not in self.ends:
                require_offset("a list's offset", offset, self.name, len(self.data))
                try:
                    self.ends[offset] = read_list(unit, offset)
                except (IndexError, struct.error) as error:
                    # The loops leave the bounds check of `data` to Python, which costs nothing.
                    raise DamagedError(f"the list at {self.name}+{offset:#x} has no end-of-list entry") from error
        self._tables.append(to_int64(self._rows).reshape(-1, 5))
        self._rows.clear()

    def resolve_index(self, unit: CompileUnit, index: int) -> int:
        table, size = unit.get_number(self.list_kind.base_attribute), unit.encoding.offset_size
        if table is None or table + (index + 1) * size > len(self.data):
            raise DamagedError(f"the list index {index} is outside the unit's offset table in {self.name}")
        return table + Cursor(self.data, table + index * size).read_uint(size)

    def get_entries(self) -> Entries:
        """Return the entries that were read, in section order, each once even if lists share their tails."""
        entries = Entries(*np.concatenate(self._tables).T)
        entries = entries[np.argsort(entries.field_offset, kind="stable")]
        entries = entries[mark_run_starts(entries.field_offset)]
        for index in np.flatnonzero(entries.expression_offset[:-1] > entries.field_offset[1:])[:1]:
            raise DamagedError(f"the list entry at {self.name}+{entries.field_offset[index]:#x} overlaps the next")
        return entries

    def _skip_expression(self, start: int, size: int, unit: CompileUnit) -> int:
        require_offset("an expression's end", start + size, self.name, len(self.data))
        if self.data.find(OP_ADDR, start, start + size) >= 0:
            self.operands += find_address_operands(self.data, start, start + size, unit.encoding)
        return start + size

    def _read_dwarf4_list(self, unit: CompileUnit, list_offset: int) -> int:
        data, word_size, base, position = self.data, unit.encoding.word_size, unit.base_address, list_offset
        unpack_pair, base_selector = (
            struct.Struct("<QQ" if word_size == 8 else "<II").unpack_from,
            (1 << 8 * word_size) - 1,
        )
        while True:
            begin, end = unpack_pair(data, position)
            stop = position + 2 * word_size
            if not begin and not end:
                return stop
            if begin == base_selector:
                base = end
                self._rows += (position, stop, list_offset, min(base, _MAX_ADDRESS), -1)
            else:
                if base + max(begin, end) < _MAX_ADDRESS:
                    self._rows += (position, stop, list_offset, base + begin, base + end)
                if self.list_kind.has_expressions:
                    stop = self._skip_expression(stop + 2, data[stop] | data[stop + 1] << 8, unit)
            position = stop

    def _read_dwarf5_list(self, unit: CompileUnit, list_offset: int) -> int:
        cursor, base, list_kind = Cursor(self.data, list_offset), unit.base_address, self.list_kind
        uleb = cursor.read_uleb
        while kind := self.data[field_offset := cursor.position]:
            cursor.position += 1
            if kind == _OFFSET_PAIR:
                begin, end = base + uleb(), base + uleb()
            elif list_kind.has_expressions and kind in (_DEFAULT_LOCATION, _VIEW_PAIR):
                raise make_unsupported_error(f"location list entry {kind}")
            else:
                begin, end = self._read_addresses(cursor, kind, unit)
            if begin < _MAX_ADDRESS > end:
                self._rows += (field_offset, cursor.position, list_offset, begin, end)
            else:
                # Linkers mark discarded code with the highest addresses.
                self._rows += (field_offset, cursor.position, list_offset, 0, min(end, 0))
            if end < 0:
                base = begin
            elif list_kind.has_expressions:
                size = uleb()
                cursor.position = self._skip_expression(cursor.position, size, unit)
        return cursor.position + 1

    def _read_addresses(self, cursor: Cursor, kind: int, unit: CompileUnit) -> tuple[int, int]:
        is_indexed = kind < _OFFSET_PAIR

        def read_address() -> int:
            return (
                read_indexed_address(self._sections, unit.address_table, cursor.read_uleb())
                if is_indexed
                else cursor.read_uint(unit.encoding.word_size)
            )

        variant = kind - (_BASE_INDEX if is_indexed else self.list_kind.base_address)
        if variant > 2:
            raise make_unsupported_error(f"list entry {kind}")
        begin = read_address()
        return begin, -1 if variant == 0 else read_address() if variant == 1 else begin + cursor.read_uleb()


def get_unit_range_list(reader: ListReader, unit: CompileUnit) -> list[int]:
    """Return the offset of the range list in the unit DIE's DW_AT_ranges, as a list of at most one element."""
    value = unit.attributes.get(dw.AT_ranges)
    if value is None:
        return []
    return [reader.resolve_index(unit, value.number) if value.form == dw.FORM_rnglistx else value.number]


def read_code_ranges(
    sections: DebugSections, unit: CompileUnit, from_base: bool = False
) -> tuple[Int64Array, Int64Array]:
    """Return the begin and end addresses of the code of `unit`.

    With `from_base`, a DWARF 5 range that is relative to a base address is extended down to that base.
    """
    if extent := get_contiguous_range(sections, unit):
        return to_int64([min(extent[0], _MAX_ADDRESS)]), to_int64([min(extent[1], _MAX_ADDRESS)])
    reader = ListReader(sections, RANGES, RANGES.get_section_name(unit))
    with add_record_context(unit.section, unit.offset):
        reader.read(unit, get_unit_range_list(reader, unit))
    entries = reader.get_entries()
    begin, is_range = entries.begin, entries.end >= 0
    if from_base:
        latest = np.maximum.accumulate(np.where(is_range, -1, np.arange(len(entries))))
        base = np.append(begin, unit.base_address)[latest]
        begin = np.where(
            (np.frombuffer(reader.data, np.uint8)[entries.field_offset] == _OFFSET_PAIR) & (base > 0), base, begin
        )
    return begin[is_range], entries.end[is_range]
