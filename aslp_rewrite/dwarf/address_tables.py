"""The sections that are plain tables of addresses: .debug_addr, .debug_aranges and .debug_frame."""

import numpy as np

from aslp_rewrite.dwarf.list_writer import move_addresses
from aslp_rewrite.dwarf.lists import read_code_ranges
from aslp_rewrite.dwarf.sections import DebugSections, iter_contributions
from aslp_rewrite.dwarf.units import CompileUnit
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.elf.writer import to_byte_array
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model.address_map import AddressMap
from aslp_rewrite.util.arrays import (
    ByteArray,
    Int64Array,
    align_up,
    is_in_sorted,
    sort_unique,
    to_int64,
    view_unaligned,
)


def rewrite_address_table(
    sections: DebugSections, units: list[CompileUnit], end_field_offsets: list[int], address_map: AddressMap
) -> ByteArray:
    """Return .debug_addr, translated. `end_field_offsets` are the entries that a unit uses as end addresses."""
    data, word_size = sections.copy(".debug_addr"), sections.word_size
    units_by_table = {unit.address_table: unit for unit in units if unit.address_table >= 0}
    starts = sorted(units_by_table)
    ends, tls_offsets = sort_unique(to_int64(end_field_offsets)), _find_tls_offsets(sections)
    for start, following in zip(starts, [*starts[1:], len(data)], strict=False):
        unit, stop = units_by_table[start], following
        if unit.encoding.version == 5:
            length_offset = start - 4 - unit.encoding.offset_size
            length = int.from_bytes(data[max(length_offset, 0) : max(start - 4, 0)].tobytes(), "little")
            stop = start - 4 + length
            if length_offset < 0 or not start <= stop <= following:
                raise DamagedError(f"the table at DW_AT_addr_base={start:#x} has unit_length={length} in .debug_addr")
        else:
            # The header of a DWARF 5 table may follow.
            stop -= 8 * (following in units_by_table and units_by_table[following].encoding.version == 5)
        field_offsets = np.arange(start, stop - word_size + 1, word_size)
        values = to_int64(view_unaligned(data, f"<u{word_size}")[field_offsets])
        is_end = is_in_sorted(field_offsets, ends)
        if unit.is_skeleton:
            # How the .dwo file uses an entry is unknown. An address where the unit's code stops is an end.
            begin, end = read_code_ranges(sections, unit)
            is_end |= is_in_sorted(values, sort_unique(end)) & ~is_in_sorted(values, sort_unique(begin))
        is_address = ~is_in_sorted(values, tls_offsets)
        move_addresses(data, field_offsets[is_address], word_size, address_map, is_end[is_address])
    return data


def _find_tls_offsets(sections: DebugSections) -> Int64Array:
    """Return the values of TLS symbols, which share .debug_addr with addresses and resemble them in a PIE."""
    table = sections.elf.get_section_by_type(c.SHT_SYMTAB)
    if table is None or sections.elf.get_segment(c.PT_TLS) is None:
        return to_int64()
    symbols = SymbolTable(sections.elf, table)
    offsets = sort_unique(symbols.value[symbols.type == c.STT_TLS])
    return to_int64(offsets[~is_in_sorted(offsets, sort_unique(symbols.value[symbols.type != c.STT_TLS]))])


def rewrite_aranges(data: bytes, word_size: int, address_map: AddressMap) -> ByteArray:
    parts = []
    for contribution in iter_contributions(data, ".debug_aranges"):
        first = contribution.offset + align_up(
            contribution.body_offset - contribution.offset + 4 + contribution.offset_size, 2 * word_size
        )
        if first > contribution.end or (contribution.end - first) % (2 * word_size):
            length = contribution.end - contribution.body_offset
            cause = f"unit_length={length} does not fit a whole number of {2 * word_size}-byte tuples"
            raise DamagedError(f".debug_aranges+{contribution.offset:#x}: {cause}")
        pairs = to_int64(np.frombuffer(data[first : contribution.end], f"<u{word_size}")).reshape(-1, 2)
        pairs = pairs[pairs.any(axis=1)]
        subranges = address_map.split_ranges(pairs[:, 0], pairs.sum(axis=1))
        rows = np.stack([subranges.begin + subranges.shift, subranges.end - subranges.begin], axis=1)
        body = data[contribution.body_offset : first] + rows.astype(f"<u{word_size}").tobytes() + bytes(2 * word_size)
        parts += [
            data[contribution.offset : contribution.body_offset - contribution.offset_size],
            len(body).to_bytes(contribution.offset_size, "little"),
            body,
        ]
    return to_byte_array(b"".join(parts))


def rewrite_frames(sections: DebugSections, address_map: AddressMap) -> ByteArray:
    data, frames = sections.copy(".debug_frame"), sections[".debug_frame"]
    starts = []
    for contribution in iter_contributions(frames, ".debug_frame"):
        start = contribution.body_offset + contribution.offset_size
        is_fde = frames[contribution.body_offset : start] != b"\xff" * contribution.offset_size
        if is_fde and start + sections.word_size > contribution.end:
            length = contribution.end - contribution.body_offset
            raise DamagedError(f".debug_frame+{contribution.offset:#x}: length={length} is too small for an FDE")
        starts += [start] * is_fde
    move_addresses(data, to_int64(starts), sections.word_size, address_map)
    return data
