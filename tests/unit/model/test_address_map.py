"""Address translation between layouts."""

from aslp_rewrite.layout.assign import assign_addresses
from aslp_rewrite.model.address_map import AddressMap, build_address_map
from aslp_rewrite.options import Options
from aslp_rewrite.util.arrays import to_int64

ADDRESS_MAP = AddressMap(*to_int64([[7, 10, 20, 100], [3, 20, 30, 200], [5, 40, 50, 300]]).T)


def test_find_unit_excludes_gaps_and_ends():
    addresses = (9, 10, 19, 20, 30, 49, 50, 2**64 - 1)
    assert [ADDRESS_MAP.find_unit(address) for address in addresses] == [None, 7, 7, 3, None, 5, None, None]


def test_find_floor_units_assigns_a_gap_to_the_preceding_unit():
    assert ADDRESS_MAP.find_floor_units(to_int64([0, 20, 35, 99])).tolist() == [7, 3, 3, 5]


def test_an_end_address_moves_with_the_preceding_byte():
    addresses = to_int64([0, 20, 30, 35])
    assert ADDRESS_MAP.get_shift(addresses).tolist() == [0, 200, 200, 0]
    assert ADDRESS_MAP.get_shift(addresses, is_end=True).tolist() == [0, 100, 200, 0]


def test_ranges_are_split_at_run_boundaries():
    ranges = ADDRESS_MAP.split_ranges(to_int64([15, 0]), to_int64([45, 25]))
    assert to_int64(ranges).T.tolist() == [[0, 15, 20, 100], [0, 20, 30, 200], [0, 40, 45, 300], [1, 0, 25, 0]]


def test_a_permuted_layout_maps_back_to_the_linked_one(rewrite_map):
    layout = assign_addresses(rewrite_map, Options(), 1)
    address_map = build_address_map(rewrite_map, layout)
    assert (address_map.start == layout.address[address_map.unit]).all()
    assert (address_map.start + address_map.shift == rewrite_map.units.start[address_map.unit]).all()
