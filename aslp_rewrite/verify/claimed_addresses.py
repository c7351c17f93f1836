"""The address of each unit in both files, as their .aslp sections state it.

These addresses are not trusted: if one is wrong, the checks of the bytes fail.
"""

import numpy as np

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.errors import AslpError
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap, ShuffleMode
from aslp_rewrite.storage.section import read_stored
from aslp_rewrite.util.arrays import (
    BoolArray,
    ByteArray,
    Int64Array,
    find_floor_index,
    is_in_sorted,
    sort_unique,
    to_int64,
)

_EI_CLASS, _ELFCLASS32 = 4, 1


def _read_stored_layout(data: ByteArray) -> tuple[RewriteMap, Layout] | None:
    stored = read_stored(ElfFile(data))
    if stored is None:
        return None
    rewrite_map = stored.codec.unpack_map(stored.map, len(data))
    return rewrite_map, stored.codec.unpack_layout(stored.layout, rewrite_map)


class ClaimedAddressMap:
    """The units of `original`, sorted by `start`, each with its `end` and its `shift` in `rewritten`."""

    def __init__(self, original: ByteArray, rewritten: ByteArray) -> None:
        after = _read_stored_layout(rewritten)
        if after is None:
            raise AslpError("it has no .aslp section, so aslp-rewrite did not write it", "name the original first")
        rewrite_map, new = after
        old = before[1] if (before := _read_stored_layout(original)) else rewrite_map.linked
        if len(old.address) != len(new.address):
            raise AslpError(
                f"it has {len(new.address)} units and that original has {len(old.address)}, so it was not made from it",
                "name the file that was rewritten first",
            )
        # If the original is itself permuted, its units include their thunks.
        size = (
            rewrite_map.compute_output_sizes()
            if before and (old.address != rewrite_map.units.start).any()
            else rewrite_map.units.size
        )
        is_copied = rewrite_map.repeat_per_unit(
            [region.shuffle_mode != ShuffleMode.RELR for region in rewrite_map.regions]
        )
        rows = np.flatnonzero((size > 0) & is_copied)
        rows = rows[np.argsort(old.address[rows])]
        self._is_32_bit = bool(rewritten[_EI_CLASS] == _ELFCLASS32)
        self.has_prepared_original = before is not None
        self.start, self.end = old.address[rows], (old.address + size)[rows]
        self.shift = (new.address - old.address)[rows]
        shifts = rewrite_map.compute_shifts(old, new)
        shifts = self.wrap_shifts(shifts)
        self.boundary_shifts = sort_unique(np.append(shifts[len(size) :], shifts[: len(size)][size == 0]))
        self._all_shifts = sort_unique(shifts)

    def contains(self, addresses: Int64Array) -> BoolArray:
        """Return a mask of the `addresses` that are inside a unit."""
        row = find_floor_index(self.start, addresses)
        mask: BoolArray = (row >= 0) & (addresses < self.end[row])
        return mask

    def get_shifts(self, addresses: Int64Array) -> Int64Array:
        """Return the shift of the unit that contains each of `addresses`, or else of the nearest preceding unit."""
        return to_int64(self.shift[find_floor_index(self.start, addresses).clip(0)])

    def translate(self, addresses: Int64Array) -> Int64Array:
        return addresses + self.get_shifts(addresses)

    def wrap_shifts(self, shifts: Int64Array) -> Int64Array:
        """Return `shifts` as signed 32-bit numbers for i386, whose address arithmetic is modulo 2**32."""
        return shifts.astype(np.int32).astype(np.int64) if self._is_32_bit else shifts

    def matches_shift(self, addresses: Int64Array, shifts: Int64Array) -> BoolArray:
        """Return a mask of the `shifts` that equal the shift of the unit at each of `addresses`."""
        mask: BoolArray = self.wrap_shifts(shifts - self.get_shifts(addresses)) == 0
        return mask

    def is_expected_shift(
        self, addresses: Int64Array, shifts: Int64Array, may_be_boundary: BoolArray | bool
    ) -> BoolArray:
        """Return a mask of the `shifts` that match the unit at each of `addresses`.

        Where `may_be_boundary` is set, the shift of the preceding unit or of a section boundary also matches.
        """
        is_boundary_shift = is_in_sorted(self.wrap_shifts(shifts), self.boundary_shifts) & ~self._is_interior(addresses)
        is_boundary_shift |= self.matches_shift(addresses - 1, shifts)
        mask: BoolArray = self.matches_shift(addresses, shifts) | may_be_boundary & is_boundary_shift
        return mask

    def _is_interior(self, addresses: Int64Array) -> BoolArray:
        mask: BoolArray = self.contains(addresses) & ~is_in_sorted(addresses, self.start)
        return mask

    def is_any_unit_shift(self, shifts: Int64Array) -> BoolArray:
        return is_in_sorted(self.wrap_shifts(shifts), self._all_shifts)
