"""The units of .debug_info and .debug_types, with the attributes of their unit DIE."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from aslp_rewrite.dwarf import constants as dw
from aslp_rewrite.dwarf.abbreviations import (
    AbbreviationTable,
    Encoding,
    VariableSize,
    get_form_size,
    parse_declaration,
    read_abbreviation_table,
)
from aslp_rewrite.dwarf.errors import add_record_context, make_unsupported_error, require_offset
from aslp_rewrite.dwarf.sections import Contribution, DebugSections, iter_contributions
from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.errors import DamagedError

UNIT_SECTIONS = (".debug_info", ".debug_types")

_LENGTH_SIZES = {VariableSize.BLOCK1: 1, VariableSize.BLOCK2: 2, VariableSize.BLOCK4: 4}


class AttributeValue(NamedTuple):
    field_offset: int
    size: int
    form: int
    number: int


class CompileUnit(NamedTuple):
    section: str
    offset: int
    end: int
    encoding: Encoding
    is_skeleton: bool  # the rest of it is in a .dwo file
    abbreviation_offset: AttributeValue  # the header's offset into .debug_abbrev
    abbreviation_table: AbbreviationTable
    abbreviation_code: int  # the unit DIE's abbreviation code
    attributes: dict[int, AttributeValue]
    children_offset: int
    address_table: int
    base_address: int  # of its lists

    def get_number(self, *names: int) -> int | None:
        return next((self.attributes[name].number for name in names if name in self.attributes), None)


def read_value(cursor: Cursor, form: int, encoding: Encoding) -> AttributeValue:
    field_offset, size, number = cursor.position, get_form_size(form, encoding), 0
    if size >= 0:
        number = cursor.read_uint(size)
    elif size == VariableSize.LEB:
        number = cursor.read_uleb()
    elif size == VariableSize.STRING:
        cursor.read_string()
    else:
        cursor.read_bytes(
            cursor.read_uleb() if size == VariableSize.BLOCK else cursor.read_uint(_LENGTH_SIZES[VariableSize(size)])
        )
    return AttributeValue(field_offset, cursor.position - field_offset, form, number)


def read_indexed_address(sections: DebugSections, table: int, index: int) -> int:
    return Cursor(sections[".debug_addr"], find_address_entry(sections, table, index)).read_uint(sections.word_size)


def find_address_entry(sections: DebugSections, table: int, index: int) -> int:
    """Return its offset in .debug_addr. `table` is -1 for a unit without DW_AT_addr_base."""
    if table < 0:
        raise DamagedError(f"the address index {index} is in a unit that has no DW_AT_addr_base")
    if table + (index + 1) * sections.word_size > len(sections[".debug_addr"]):
        raise DamagedError(f"the address index {index} is outside the table at .debug_addr+{table:#x}")
    return table + index * sections.word_size


def resolve_address(sections: DebugSections, table: int, value: AttributeValue) -> int:
    return read_indexed_address(sections, table, value.number) if value.form in dw.ADDRESS_INDEX_FORMS else value.number


def read_units(sections: DebugSections) -> list[CompileUnit]:
    get_table = cache(lambda offset: read_abbreviation_table(sections[".debug_abbrev"], offset))
    units = []
    for name in UNIT_SECTIONS:
        for contribution in iter_contributions(sections[name], name):
            with add_record_context(name, contribution.offset):
                units.append(_read_unit(sections, name, contribution, get_table))
    return units


def _read_unit(
    sections: DebugSections, name: str, contribution: Contribution, get_table: Callable[[int], AbbreviationTable]
) -> CompileUnit:
    cursor = Cursor(sections[name], contribution.body_offset)
    encoding, unit_type, abbreviations = _read_header(cursor, contribution, name, sections.word_size)
    require_offset("debug_abbrev_offset", abbreviations.number, ".debug_abbrev", len(sections[".debug_abbrev"]))
    table, code = get_table(abbreviations.number), cursor.read_uleb()
    specifications = parse_declaration(table.get_declaration(code)).attributes if code else []
    attributes = {attribute.name: read_value(cursor, attribute.form, encoding) for attribute in specifications}
    if cursor.position > contribution.end:
        raise DamagedError(f"the unit DIE ends at {cursor.position:#x}, after its unit's end {contribution.end:#x}")
    address_table = next(
        (attributes[key].number for key in (dw.AT_addr_base, dw.AT_GNU_addr_base) if key in attributes), -1
    )
    if address_table >= 0:
        require_offset("DW_AT_addr_base", address_table, ".debug_addr", len(sections[".debug_addr"]))
    base = resolve_address(sections, address_table, attributes[dw.AT_low_pc]) if dw.AT_low_pc in attributes else 0
    is_skeleton = unit_type == dw.UT_skeleton or dw.AT_GNU_addr_base in attributes
    offset, _, end, _ = contribution
    return CompileUnit(
        name,
        offset,
        end,
        encoding,
        is_skeleton,
        abbreviations,
        table,
        code,
        attributes,
        cursor.position,
        address_table,
        base,
    )


def _read_header(
    cursor: Cursor, contribution: Contribution, section: str, word_size: int
) -> tuple[Encoding, int, AttributeValue]:
    encoding = Encoding(cursor.read_uint(2), word_size, contribution.offset_size)
    if not 2 <= encoding.version <= 5:
        raise make_unsupported_error(f"DWARF version {encoding.version}")
    if encoding.version == 5:
        unit_type, address_size = cursor.read_byte(), cursor.read_byte()
        abbreviations = read_value(cursor, dw.FORM_sec_offset, encoding)
    else:
        abbreviations = read_value(cursor, dw.FORM_sec_offset, encoding)
        unit_type, address_size = dw.UT_type * (section == ".debug_types"), cursor.read_byte()
    if address_size != word_size:
        raise make_unsupported_error(f"a DWARF address size of {address_size}")
    if unit_type in (dw.UT_type, dw.UT_split_type):
        cursor.read_bytes(8 + contribution.offset_size)
    elif unit_type in (dw.UT_skeleton, dw.UT_split_compile):
        cursor.read_bytes(8)
    return encoding, unit_type, abbreviations


def get_contiguous_range(sections: DebugSections, unit: CompileUnit) -> tuple[int, int] | None:
    """Return the code range of `unit` if it has DW_AT_low_pc and DW_AT_high_pc, and otherwise None."""
    high = unit.attributes.get(dw.AT_high_pc)
    if high is None or dw.AT_low_pc not in unit.attributes:
        return None
    is_address = high.form == dw.FORM_addr or high.form in dw.ADDRESS_INDEX_FORMS
    return unit.base_address, resolve_address(
        sections, unit.address_table, high
    ) if is_address else unit.base_address + high.number
