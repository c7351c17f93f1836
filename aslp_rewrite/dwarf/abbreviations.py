"""Abbreviations, compiled into the steps that skip a DIE and stop only at its addresses."""

import re
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from aslp_rewrite.dwarf import constants as dw
from aslp_rewrite.dwarf.errors import make_unsupported_error
from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.errors import DamagedError

_LEB = rb"[\x80-\xff]*+[\x00-\x7f]"
# Code, then tag, children and (attribute, form) pairs. DW_FORM_implicit_const (0x21) has a third number.
# Each pair is an atomic group, since (?:...)*+ matches wrongly before Python 3.11.5 (gh-106052).
_DECLARATION = re.compile(rb"(?!\0)(%b)(%b[\0\1](?>(?!\0\0)%b(?:\x21%b|%b))*+\0\0)" % ((_LEB,) * 5))


class Encoding(NamedTuple):
    """The parameters that determine the sizes of a unit's forms."""

    version: int
    word_size: int
    offset_size: int


class VariableSize(IntEnum):
    """Sizes that depend on the value."""

    LEB = -1
    STRING = -2
    BLOCK = -3  # after a LEB128 length
    BLOCK1 = -4
    BLOCK2 = -5
    BLOCK4 = -6


class AttributeClass(IntEnum):
    NONE = 0
    EXPRESSION = 1
    ADDRESS = 2
    END_ADDRESS = 3  # moves with the preceding byte
    FUNCTION = 4
    LABEL = 5
    END_INDEX = 6
    RANGES = 7
    RANGES_INDEX = 8
    LOCATIONS = 9
    LOCATIONS_INDEX = 10
    VIEWS = 11


class Attribute(NamedTuple):
    name: int
    form: int
    encoded: bytes


class Declaration(NamedTuple):
    tag: int
    tag_bytes: bytes  # the encoded tag and children flag
    attributes: list[Attribute]


# Either a plain size, or steps of (bytes to skip, size, attribute class) and the bytes that follow them.
ScanProgram = int | tuple[tuple[tuple[int, int, int], ...], int]

_VARIABLE_SIZES = {
    **dict.fromkeys(dw.LEB_FORMS, VariableSize.LEB),
    dw.FORM_string: VariableSize.STRING,
    dw.FORM_block: VariableSize.BLOCK,
    dw.FORM_exprloc: VariableSize.BLOCK,
    dw.FORM_block1: VariableSize.BLOCK1,
    dw.FORM_block2: VariableSize.BLOCK2,
    dw.FORM_block4: VariableSize.BLOCK4,
}
_SIZES = {form: size for size, forms in dw.FORMS_BY_SIZE.items() for form in forms} | _VARIABLE_SIZES


class AbbreviationTable(NamedTuple):
    declarations: dict[int, bytes]  # by code
    spans: dict[int, tuple[int, int]]

    def get_declaration(self, code: int) -> bytes:
        if code not in self.declarations:
            raise DamagedError(f"a DIE has the abbreviation code {code}, which its table in .debug_abbrev lacks")
        return self.declarations[code]


def read_abbreviation_table(data: bytes, offset: int) -> AbbreviationTable:
    table = AbbreviationTable({}, {})
    while match := _DECLARATION.match(data, offset):
        code = match[1][0] if len(match[1]) == 1 else Cursor(match[1]).read_uleb()
        table.declarations[code], table.spans[code] = match[2], match.span(2)
        offset = match.end()
    return table


@cache
def parse_declaration(encoded: bytes) -> Declaration:
    cursor = Cursor(encoded)
    declaration = Declaration(cursor.read_uleb(), encoded[: cursor.position + 1], [])
    cursor.read_byte()
    while cursor.position < len(encoded) - 2:
        start, name, form = cursor.position, cursor.read_uleb(), cursor.read_uleb()
        if form == dw.FORM_implicit_const:
            cursor.read_uleb()
        declaration.attributes.append(Attribute(name, form, encoded[start : cursor.position]))
    return declaration


def get_form_size(form: int, encoding: Encoding) -> int:
    if form == dw.FORM_addr or (form == dw.FORM_ref_addr and encoding.version == 2):
        return encoding.word_size
    if form in dw.OFFSET_FORMS:
        return encoding.offset_size
    if form not in _SIZES:
        raise make_unsupported_error(f"DWARF form {form:#x}")
    return int(_SIZES[form])


def is_section_offset(form: int, encoding: Encoding) -> bool:
    return form == dw.FORM_sec_offset or (encoding.version < 4 and form in (dw.FORM_data4, dw.FORM_data8))


def _classify_address(tag: int, name: int, form: int) -> AttributeClass:
    is_end = name in (dw.AT_high_pc, dw.AT_call_return_pc) or tag == dw.TAG_GNU_call_site
    if form != dw.FORM_addr:
        return AttributeClass.END_INDEX if is_end else AttributeClass.NONE
    return (
        AttributeClass.END_ADDRESS
        if is_end
        else {dw.TAG_subprogram: AttributeClass.FUNCTION, dw.TAG_label: AttributeClass.LABEL}.get(
            tag, AttributeClass.ADDRESS
        )
    )


def _classify_attribute(tag: int, name: int, form: int, encoding: Encoding) -> AttributeClass:
    if form == dw.FORM_addr or form in dw.ADDRESS_INDEX_FORMS:
        return _classify_address(tag, name, form)
    if form == dw.FORM_exprloc or (
        get_form_size(form, encoding) <= VariableSize.BLOCK and name in dw.LOCATION_ATTRIBUTES
    ):
        return AttributeClass.EXPRESSION
    if form in (dw.FORM_rnglistx, dw.FORM_loclistx):
        return AttributeClass.RANGES_INDEX if form == dw.FORM_rnglistx else AttributeClass.LOCATIONS_INDEX
    if not is_section_offset(form, encoding):
        return AttributeClass.NONE
    if name in (dw.AT_ranges, dw.AT_GNU_locviews) or (name == dw.AT_start_scope and form == dw.FORM_sec_offset):
        return AttributeClass.VIEWS if name == dw.AT_GNU_locviews else AttributeClass.RANGES
    if name in dw.LOCATION_ATTRIBUTES and (name != 0x38 or form == dw.FORM_sec_offset):
        return AttributeClass.LOCATIONS
    if form == dw.FORM_sec_offset:
        raise make_unsupported_error(f"the section offset in DWARF attribute {name:#x}")
    return AttributeClass.NONE


@cache
def compile_scan_program(encoded: bytes, encoding: Encoding) -> ScanProgram:
    """Return the ScanProgram for the abbreviation declaration `encoded`."""
    tag, _, attributes = parse_declaration(encoded)
    steps, skip = [], 0
    for name, form, _ in attributes:
        size, attribute_class = get_form_size(form, encoding), _classify_attribute(tag, name, form, encoding)
        if size < 0 or attribute_class:
            steps.append((skip, size, int(attribute_class)))
            skip = 0
        else:
            skip += size
    return (tuple(steps), skip) if steps else skip
