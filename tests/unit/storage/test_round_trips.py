"""Serialisation of columns, maps and layouts."""

import dataclasses

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aslp_rewrite.elf.writer import to_byte_array
from aslp_rewrite.layout.assign import assign_addresses
from aslp_rewrite.model.rewrite_map import FixupBase, FixupKind, Fixups
from aslp_rewrite.options import Options
from aslp_rewrite.storage import version1
from aslp_rewrite.storage.columns import pack_columns, unpack_columns
from aslp_rewrite.util.arrays import to_int64

seeds = st.integers(0, 2**64)
addresses = st.lists(st.integers(0, 2**47), max_size=50)


@given(st.lists(st.lists(st.integers(-(2**61), 2**61), max_size=30), max_size=4))
def test_columns_round_trip(columns):
    unpacked = unpack_columns(to_byte_array(pack_columns([*map(to_int64, columns)])), "sample", len(columns), 30)
    assert [column.tolist() for column in unpacked] == columns


@given(addresses, st.sampled_from(FixupKind), st.sampled_from(FixupBase), seeds)
def test_a_stored_map_round_trips(rewrite_map, field_addresses, field, base, seed):
    extra = Fixups(field, base, to_int64(sorted(field_addresses)), to_int64(field_addresses) % 1000)
    rewrite_map = dataclasses.replace(rewrite_map, fixups=[*rewrite_map.fixups, lambda: extra])
    packed = version1.pack_map(rewrite_map)
    loaded = version1.unpack_map(to_byte_array(packed), 1 << 20)
    assert (
        version1.pack_map(loaded) == packed
        and loaded.regions == rewrite_map.regions
        and loaded.header == rewrite_map.header
    )
    assert all(np.array_equal(*pair) for pair in zip(loaded.fixups[-1](), extra, strict=True))
    layout = version1.unpack_layout(
        to_byte_array(version1.pack_layout(assign_addresses(loaded, Options(), seed))), loaded
    )
    assert all(
        np.array_equal(*pair) for pair in zip(layout, assign_addresses(rewrite_map, Options(), seed), strict=True)
    )
