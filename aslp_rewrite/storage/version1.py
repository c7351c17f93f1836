"""The codec of .aslp version 1. Its byte format must never change.

Each `_*_FIELDS` tuple lists a record's attributes in their stored order, which is independent of the class's.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from aslp_rewrite.edits.thunks import Thunks, build_thunk_edits, extract_thunks
from aslp_rewrite.elf.file import Segment
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model import rewrite_map as m
from aslp_rewrite.storage.columns import (
    compress_bytes,
    decompress_bytes,
    pack_blobs,
    pack_column,
    pack_columns,
    unpack_blobs,
    unpack_column,
    unpack_columns,
    unpack_table,
)
from aslp_rewrite.storage.restore_data import RestoreSummary, SavedRanges
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.threads import map_in_threads

_HEADER_FIELDS = (
    *("word_size", "is_fixed_address", "is_library", "segment_constraint"),
    *("entry", "entry_target", "got_target", "undershoot", "overshoot"),
)
_SEGMENT_FIELDS = ("type", "flags", "offset", "address", "filesz", "memsz", "align")
_REGION_FIELDS = (
    *("name", "shuffle_mode", "start", "end", "align"),
    *("load_index", "is_code", "is_nobits", "first_unit", "stop_unit"),
)
_SECTION_FIELDS = ("name", "address", "region")
_BOUNDARY_SYMBOL_FIELDS = ("name", "address", "target")
_UNIT_FIELDS = ("start", "size", "align", "pins", "member_count", "constraint_reasons")
_THUNK_FIELDS = ("unit", "jump_field", "address", "target_address", "target", "fde_range_field", "fde_range")
_PROBE_FIELDS = ("offset", "target")
_FIXUP_FIELDS = ("field_address", "target")
_LAYOUT_FIELDS = ("address", "region_start", "region_end")
_SUMMARY_FIELDS = ("build_id", "size", "is_complete", "carried_hash", "map_offset")
_SUMMARY_TYPES = (str, int, bool, str, int)

# A map may exceed its file's size by this much: .bss units take no file space, and strip removes symbol names.
_MAP_ALLOWANCE = 1 << 20
_MIN_FIXUP_SIZE = 4
_MAX_SUMMARY_SIZE = 1 << 20


def _get_values(record: object, names: Sequence[str]) -> list[Any]:
    return [getattr(record, name) for name in names]


def _to_keywords(values: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    if len(values) != len(names):
        raise DamagedError(f".aslp map has a record of {len(values)} values, but needs {', '.join(names)}")
    return dict(zip(names, values, strict=True))


def _unpack_named_columns(data: ByteArray, description: str, names: Sequence[str], max_rows: int) -> dict[str, Any]:
    return _to_keywords(unpack_table(data, description, len(names), max_rows), names)


def pack_map(rewrite_map: m.RewriteMap) -> bytes:
    """Raises ValueError for an edit that is not a thunk, which this version cannot store."""
    thunks, near_jump = extract_thunks(rewrite_map.edits, rewrite_map.units.start)
    outline = [
        [*_get_values(rewrite_map.header, _HEADER_FIELDS), near_jump.hex()],
        [_get_values(segment, _SEGMENT_FIELDS) for segment in rewrite_map.segments],
        rewrite_map.segment_regions,
        [_get_values(region, _REGION_FIELDS) for region in rewrite_map.regions],
        [_get_values(section, _SECTION_FIELDS) for section in rewrite_map.sections],
        [_get_values(symbol, _BOUNDARY_SYMBOL_FIELDS) for symbol in rewrite_map.boundary_symbols],
        rewrite_map.stale_sections,
    ]
    return pack_blobs(
        [
            compress_bytes(json.dumps(outline, separators=(",", ":")).encode()),
            pack_columns(_get_values(rewrite_map.units, _UNIT_FIELDS)),
            pack_columns(_get_values(thunks, _THUNK_FIELDS)),
            pack_columns(_get_values(rewrite_map.probes, _PROBE_FIELDS)),
            pack_column(rewrite_map.relr_addresses),
            *map_in_threads(_pack_fixups, rewrite_map.fixups),
        ]
    )


def unpack_map(data: ByteArray, file_size: int) -> m.RewriteMap:
    """`file_size` bounds every table, since nearly every row describes bytes of the file."""
    outline, unit_table, thunk_table, probes, relr_addresses, *chunks = unpack_blobs(data, "map", range(5, len(data)))
    outline = decompress_bytes(outline, "map outline", 16 * file_size + _MAP_ALLOWANCE)
    header, segments, segment_regions, regions, sections, symbols, stale_sections = json.loads(outline.tobytes())
    *header, near_jump = header
    units = m.Units(**_unpack_named_columns(unit_table, "unit table", _UNIT_FIELDS, file_size + _MAP_ALLOWANCE))
    thunks = Thunks(**_unpack_named_columns(thunk_table, "thunk table", _THUNK_FIELDS, file_size))
    return m.RewriteMap(
        header=m.MapHeader(**_to_keywords(header, _HEADER_FIELDS)),
        segments=[Segment(**_to_keywords(row, _SEGMENT_FIELDS)) for row in segments],
        segment_regions=segment_regions,
        regions=[m.Region(**_to_keywords(row, _REGION_FIELDS)) for row in regions],
        sections=[m.MappedSection(**_to_keywords(row, _SECTION_FIELDS)) for row in sections],
        boundary_symbols=[m.BoundarySymbol(**_to_keywords(row, _BOUNDARY_SYMBOL_FIELDS)) for row in symbols],
        stale_sections=stale_sections,
        units=units,
        edits=build_thunk_edits(thunks, bytes.fromhex(near_jump), units.start),
        probes=m.Probes(**_unpack_named_columns(probes, "probe table", _PROBE_FIELDS, file_size)),
        relr_addresses=unpack_column(relr_addresses, "RELR column", file_size),
        fixups=[partial(_unpack_fixups, chunk, file_size // _MIN_FIXUP_SIZE) for chunk in chunks],
    )


def _pack_fixups(load_chunk: Callable[[], m.Fixups]) -> bytes:
    fixups = load_chunk()
    return bytes([fixups.kind, fixups.base]) + pack_columns(_get_values(fixups, _FIXUP_FIELDS))


def _unpack_fixups(data: ByteArray, max_count: int) -> m.Fixups:
    columns = _unpack_named_columns(data[2:], "fixup table", _FIXUP_FIELDS, max_count)
    return m.Fixups(kind=m.FixupKind(data[0]), base=m.FixupBase(data[1]), **columns)


def pack_layout(layout: m.Layout) -> bytes:
    return pack_columns(_get_values(layout, _LAYOUT_FIELDS))


def unpack_layout(data: ByteArray, rewrite_map: m.RewriteMap) -> m.Layout:
    """Empty `data` stands for the linker's layout."""
    linked = rewrite_map.linked
    if not len(data):
        return linked
    expected = [len(column) for column in _get_values(linked, _LAYOUT_FIELDS)]
    columns = unpack_columns(data, "layout", len(expected), max(expected))
    if (actual := [len(column) for column in columns]) != expected:
        raise DamagedError(f".aslp layout has the column lengths {actual}, but its map needs {expected}")
    return m.Layout(**_to_keywords(columns, _LAYOUT_FIELDS))


def pack_restore_data(summary: RestoreSummary, ranges: SavedRanges) -> bytes:
    text = json.dumps(_get_values(summary, _SUMMARY_FIELDS)).encode()
    return pack_blobs(
        [compress_bytes(text), pack_columns([ranges.offset, ranges.size]), compress_bytes(ranges.contents)]
    )


def _split_restore_data(data: ByteArray) -> list[ByteArray]:
    return unpack_blobs(data, "restore data", range(3, 4))


def _is_hex_or_unsigned(value: Any) -> bool:
    return bool(re.fullmatch("([0-9a-f]{2})*", value) if isinstance(value, str) else value >= 0)


def unpack_restore_summary(data: ByteArray) -> RestoreSummary:
    """Every value is validated, since the digest does not cover restore data."""
    text = decompress_bytes(_split_restore_data(data)[0], "restore summary", _MAX_SUMMARY_SIZE).tobytes()
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f".aslp restore summary is not JSON ({error})") from error
    if not isinstance(values, list) or len(values) != len(_SUMMARY_FIELDS):
        raise DamagedError(f".aslp restore summary is not a list of {len(_SUMMARY_FIELDS)} values")
    for name, expected_type, value in zip(_SUMMARY_FIELDS, _SUMMARY_TYPES, values, strict=True):
        if type(value) is not expected_type or not _is_hex_or_unsigned(value):
            raise DamagedError(f".aslp restore summary has the invalid {name}={value!r:.40}")
    return RestoreSummary(**_to_keywords(values, _SUMMARY_FIELDS))


def unpack_saved_ranges(data: ByteArray, original_size: int, max_range_count: int) -> SavedRanges:
    """Return the ranges, after checking that they are disjoint and lie in a file of `original_size` bytes."""
    _, table, packed_contents = _split_restore_data(data)
    offsets, sizes = unpack_table(table, "restore ranges", 2, max_range_count)
    max_sizes = np.append(offsets[1:], original_size) - offsets
    is_invalid = (offsets < 0) | (offsets > original_size) | (sizes < 0) | (sizes > max_sizes)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        cause = f".aslp restore range {index} has start={offsets[index]} and size={sizes[index]}"
        raise DamagedError(f"{cause}, so it overlaps the next or exceeds the original's {original_size} bytes")
    contents = decompress_bytes(packed_contents, "restore data", int(sizes.sum()))
    if len(contents) != sizes.sum():
        raise DamagedError(f".aslp restore data has {len(contents)} bytes, but its ranges need {sizes.sum()}")
    return SavedRanges(offset=offsets, size=sizes, contents=contents)
