"""The position of every field in version 1 of the stored formats, as docs/formats.md gives it."""

import hashlib

import numpy as np

from aslp_rewrite.edits.thunks import Thunks, build_thunk_edits
from aslp_rewrite.elf.file import Segment
from aslp_rewrite.elf.writer import to_byte_array
from aslp_rewrite.model import rewrite_map as m
from aslp_rewrite.storage import history, version1
from aslp_rewrite.storage.columns import decompress_bytes, unpack_blobs, unpack_column, unpack_columns
from aslp_rewrite.storage.restore_data import RestoreSummary, SavedRanges
from aslp_rewrite.util.arrays import to_int64


def make_row(table_type, **values):
    return table_type(**{name: to_int64([value]) for name, value in values.items()})


def read_items(packed):
    return unpack_blobs(to_byte_array(packed), "sample", range(100))


def read_row(packed, column_count):
    return [column.item() for column in unpack_columns(packed, "sample", column_count, 1)]


def read_frame(packed):
    return decompress_bytes(packed, "sample", 1000).tobytes()


def build_sample_map():
    header = m.MapHeader(
        word_size=8, is_fixed_address=True, is_library=False, segment_constraint=m.SegmentConstraint.COMPACT,
        entry=10, entry_target=11, got_target=12, undershoot=13, overshoot=14,
    )  # fmt: skip
    region = m.Region(
        name="r", shuffle_mode=m.ShuffleMode.SHUFFLED, start=30, end=31, align=32, load_index=33,
        is_code=True, is_nobits=False, first_unit=34, stop_unit=35,
    )  # fmt: skip
    units = make_row(m.Units, start=50, size=51, align=52, pins=53, member_count=54, constraint_reasons=55)
    thunks = make_row(
        Thunks, unit=60, jump_field=61, address=62, target_address=63, target=64, fde_range_field=65, fde_range=66
    )
    fixups = m.Fixups(kind=m.FixupKind.UNSIGNED32, base=m.FixupBase.PC, field_address=[90], target=[91])
    return m.RewriteMap(
        header=header,
        segments=[Segment(type=20, flags=21, offset=22, address=23, filesz=24, memsz=25, align=26)],
        segment_regions=[27],
        regions=[region],
        sections=[m.MappedSection(name="s", address=40, region=41)],
        boundary_symbols=[m.BoundarySymbol(name="b", address=42, target=43)],
        stale_sections=["stale"],
        units=units,
        edits=build_thunk_edits(thunks, b"\xe9\0\0\0\0", units.start),
        probes=make_row(m.Probes, offset=70, target=71),
        relr_addresses=to_int64([80]),
        fixups=[lambda: fixups],
    )


def test_the_map():
    packed = version1.pack_map(build_sample_map())
    outline, units, thunks, probes, relr_addresses, fixups = read_items(packed)
    assert read_frame(outline) == (
        b'[[8,true,false,2,10,11,12,13,14,"e900000000"],[[20,21,22,23,24,25,26]],[27],'
        b'[["r",1,30,31,32,33,true,false,34,35]],[["s",40,41]],[["b",42,43]],["stale"]]'
    )
    assert read_row(units, 6) == [50, 51, 52, 53, 54, 55]
    assert read_row(thunks, 7) == [60, 61, 62, 63, 64, 65, 66]
    assert read_row(probes, 2) == [70, 71]
    assert unpack_column(relr_addresses, "sample", 1).tolist() == [80]
    assert fixups[:2].tolist() + read_row(fixups[2:], 2) == [2, 1, 90, 91]
    assert version1.pack_map(version1.unpack_map(to_byte_array(packed), 1000)) == packed


def test_the_enumeration_values():
    enumerations = (m.ShuffleMode, m.SegmentConstraint, m.FixupKind, m.FixupBase, m.Pin, m.ConstraintReason)
    assert [" ".join(f"{item.name}={item.value}" for item in items) for items in enumerations] == [
        "WHOLE=0 SHUFFLED=1 SLOTS=2 RELR=3",
        "FREE=0 ORDERED=1 COMPACT=2 PINNED=3",
        "WORD64=0 SIGNED32=1 UNSIGNED32=2 WRAPPING32=3",
        "NONE=0 PC=1 GOT=2",
        "SLOT=1 FIRST=2 LAST=4 ADJACENT=8",
        "FALL_THROUGH=1 SHORT_JUMP=2 OPAQUE_CODE=4 LABEL=8 STATIC=16 OFFSET=32 SPLIT_DWARF=64",
    ]


def test_the_layout():
    packed = version1.pack_layout(make_row(m.Layout, address=1, region_start=2, region_end=3))
    assert read_row(to_byte_array(packed), 3) == [1, 2, 3]


def test_the_restore_data():
    summary = RestoreSummary(build_id="ab", size=100, is_complete=True, carried_hash="cd", map_offset=7)
    ranges = SavedRanges(offset=to_int64([9]), size=to_int64([3]), contents=to_byte_array(b"xyz"))
    packed = version1.pack_restore_data(summary, ranges)
    text, table, contents = read_items(packed)
    assert read_frame(text) == b'["ab", 100, true, "cd", 7]'
    assert (read_row(table, 2), read_frame(contents)) == ([9, 3], b"xyz")
    assert version1.unpack_restore_summary(to_byte_array(packed)) == summary
    assert all(map(np.array_equal, version1.unpack_saved_ranges(to_byte_array(packed), 100, 1), ranges))


def test_a_history_entry():
    map_hash = history.hash_map(b"map")
    entry = history.pack_entry(map_hash, b"layout")
    assert entry == hashlib.sha256(b"map").digest() + hashlib.sha256(b"layout").digest() + b"layout"
    assert history.unpack_entry(entry, map_hash) == b"layout"
    assert history.unpack_entry(entry[:-1], map_hash) is None
    assert history.unpack_entry(entry, history.hash_map(b"another map")) is None
    assert history.format_entry_name(3, 77, b"\xab" * 40) == "3-77-" + "ab" * 32
    assert history.parse_entry_name("3-77-ab") == (3, 77, "ab", "3-77-ab")
    assert history.parse_entry_name("file") is None
