"""The state that the checks share: both files, the claimed addresses, and the bytes that are already checked."""

import numpy as np

from aslp_rewrite.util.arrays import BoolArray, Int64Array, expand_ranges, to_int64
from aslp_rewrite.verify.claimed_addresses import ClaimedAddressMap
from aslp_rewrite.verify.findings import Findings
from aslp_rewrite.verify.image import Image


class Comparison:
    def __init__(self, old: Image, new: Image, claimed: ClaimedAddressMap) -> None:
        self.old, self.new, self.claimed = old, new, claimed
        self.findings = Findings(old)
        self.checked_bytes = np.zeros(len(new.data), bool)  # by offset in the new file
        self.thunks: set[int] = set()  # their addresses in the new file

    def mark_checked(self, new_addresses: Int64Array, widths: Int64Array | int) -> None:
        """Exempt the fields at `new_addresses` from the final byte comparison."""
        offsets = self.new.to_file_offsets(new_addresses)
        self.checked_bytes[expand_ranges(offsets, offsets + widths)[0].clip(0, len(self.checked_bytes) - 1)] = True

    def is_checked(self, field_addresses: Int64Array) -> BoolArray:
        return self.checked_bytes.take(self.new.to_file_offsets(self.claimed.translate(field_addresses)), mode="clip")

    def compute_value_deltas(self, field_addresses: Int64Array, widths: Int64Array | int) -> Int64Array:
        """Return the new value minus the old value of each field at `field_addresses` in the original."""
        moved = self.claimed.translate(field_addresses)
        deltas_32 = self.new.read(moved, "<i4") - self.old.read(field_addresses, "<i4")
        return np.where(widths == 8, self.new.read(moved, "<i8") - self.old.read(field_addresses, "<i8"), deltas_32)

    def compute_target_shifts(
        self, field_addresses: Int64Array, widths: Int64Array | int, base_shifts: Int64Array | int
    ) -> Int64Array:
        """Return how far each field's target moved, given `base_shifts` for the address that it is relative to."""
        # x86-64 addresses in 4-byte fields are below 2**31 here, so reading them as signed is exact.
        return self.claimed.wrap_shifts(self.compute_value_deltas(field_addresses, widths) + base_shifts)

    def find_section_shifts(self, addresses: Int64Array) -> Int64Array:
        """Return how far the start of the section that contains each of `addresses` moved."""
        sections = [self.old.memory_sections[index] for index in self.old.find_section_indices(addresses).tolist()]
        return to_int64(
            [moved.address - s.address if (moved := self.new.get_section_by_name(s.name)) else 0 for s in sections]
        )

    def record_results(
        self,
        category: str,
        field_addresses: Int64Array,
        widths: Int64Array | int,
        targets: Int64Array,
        is_correct: BoolArray,
    ) -> None:
        """Count the fields under `category`, mark them as checked, and report those that are not `is_correct`."""
        moved = self.claimed.translate(field_addresses)
        self.mark_checked(moved, widths)
        self.findings.checked[category] += len(field_addresses)
        self.findings.add_differences(
            field_addresses[~is_correct], moved[~is_correct], "it no longer reaches", targets[~is_correct]
        )

    def check_pointers(
        self,
        category: str,
        field_addresses: Int64Array,
        widths: Int64Array | int,
        targets: Int64Array,
        is_pc_relative: BoolArray | bool = False,
    ) -> None:
        """Check that each field moved with its target in `targets`. One outside every unit may stay unchanged."""
        shifts = self.compute_target_shifts(
            field_addresses, widths, self.claimed.get_shifts(field_addresses) * is_pc_relative
        )
        is_outside = ~self.claimed.contains(targets)
        is_correct = self.claimed.is_expected_shift(targets, shifts, is_outside) | is_outside & (shifts == 0)
        self.record_results(category, field_addresses, widths, targets, is_correct)
