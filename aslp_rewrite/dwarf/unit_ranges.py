"""Gives each unit a range list in place of DW_AT_low_pc and DW_AT_high_pc, without moving any DIE.

Every reference to a DIE is an offset, so the new attributes must take exactly the bytes of the old.
Any remaining bytes go to a vendor attribute that has no meaning.
"""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.dwarf import constants as dw
from aslp_rewrite.dwarf.abbreviations import get_form_size, parse_declaration
from aslp_rewrite.dwarf.encoding import Spliced, encode_leb, join_columns, splice_ranges
from aslp_rewrite.dwarf.errors import make_unsupported_error
from aslp_rewrite.dwarf.units import AttributeValue, CompileUnit
from aslp_rewrite.elf.writer import to_byte_array
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import to_int64

_CONSTANT_FORMS = {4: dw.FORM_data4, 8: dw.FORM_data8}


class Conversion(NamedTuple):
    declaration: bytes
    ranges_field_offset: int
    zeroed_values: list[AttributeValue]


def _encode_attribute(name: int, form: int) -> bytes:
    return join_columns([encode_leb(to_int64([name, form]))])[0].tobytes()


def convert_unit_die(unit: CompileUnit) -> Conversion:
    """Return the declaration that gives the DIE of `unit` DW_AT_ranges, and the attribute values to overwrite."""
    low, high, size = unit.attributes[dw.AT_low_pc], unit.attributes[dw.AT_high_pc], unit.encoding.offset_size
    ranges = _encode_attribute(
        dw.AT_ranges, dw.FORM_sec_offset if unit.encoding.version >= 4 else _CONSTANT_FORMS[size]
    )
    if _has_room(high, unit):
        ranges_value, replaced = high, {dw.AT_high_pc: ranges + _encode_filler(high.size - size)}
    elif _has_room(low, unit) and not unit.is_skeleton:
        # dwz and gas leave too little room for an address and a list. gdb requires a base, and accepts a constant.
        ranges_value, replaced = (
            low,
            {
                dw.AT_low_pc: ranges + _encode_filler(low.size - size),
                dw.AT_high_pc: _encode_attribute(dw.AT_low_pc, high.form),
            },
        )
    else:
        raise make_unsupported_error("a unit whose address range leaves no room for a list")
    _, tag_bytes, attributes = parse_declaration(unit.abbreviation_table.declarations[unit.abbreviation_code])
    declaration = tag_bytes + b"".join(replaced.get(name, encoded) for name, _, encoded in attributes) + b"\0\0"
    return Conversion(declaration, ranges_value.field_offset, [ranges_value, high])


def _has_room(value: AttributeValue, unit: CompileUnit) -> bool:
    """Return whether the bytes of `value` can become a section offset and a filler."""
    return get_form_size(value.form, unit.encoding) - unit.encoding.offset_size in (0, *_CONSTANT_FORMS)


def _encode_filler(size: int) -> bytes:
    return _encode_attribute(dw.AT_hi_user, _CONSTANT_FORMS[size]) if size else b""


def encode_zero(value: AttributeValue) -> bytes:
    """Return zero in the form and size of `value`."""
    return b"\x80" * (value.size - 1) + b"\0" if value.form in dw.LEB_FORMS else bytes(value.size)


def replace_declarations(data: bytes, declarations: dict[tuple[int, int], bytes]) -> Spliced:
    spans = sorted(declarations)
    start, end = to_int64(spans).reshape(-1, 2).T
    for index in np.flatnonzero(end[:-1] > start[1:])[:1]:
        raise DamagedError(f"the declaration at .debug_abbrev+{start[index]:#x} overlaps another unit's")
    replacement = [declarations[span] for span in spans]
    return splice_ranges(
        np.frombuffer(data, np.uint8),
        start,
        end,
        to_byte_array(b"".join(replacement)),
        to_int64([*map(len, replacement)]),
    )
