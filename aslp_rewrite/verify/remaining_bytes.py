"""Checks that every byte that no other check covers is unchanged, and that gaps in code hold only int3."""

import numpy as np

from aslp_rewrite.util.arrays import Int64Array, mark_covered, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import Image
from aslp_rewrite.verify.memory_map import INT3, get_load_field


def _count_stored_bytes(image: Image, addresses: Int64Array) -> Int64Array:
    """Return how many bytes the file holds from each address to the end of its segment."""
    start = get_load_field(image, addresses, "address")
    return to_int64((start + get_load_field(image, addresses, "filesz") - addresses) * (addresses >= start))


def check_remaining_bytes(comparison: Comparison, has_relocations: bool, got_base: int) -> None:
    """Compare each unit's bytes outside `comparison.checked_bytes`. This must be the last check."""
    old, new, claimed = comparison.old, comparison.new, comparison.claimed
    comparison.mark_checked(to_int64([new.loads[0].address]), new.headers_size)
    if build_id := new.get_section_by_name(".note.gnu.build-id"):
        comparison.mark_checked(to_int64([build_id.address + 16]), build_id.size - 16)
    moved = claimed.start + claimed.shift
    stored, new_stored = (
        _count_stored_bytes(image, addresses).clip(0, claimed.end - claimed.start)
        for image, addresses in ((old, claimed.start), (new, moved))
    )
    changed = [to_int64()]
    for start, source, destination, size, new_size in zip(
        *(
            c.tolist()
            for c in (claimed.start, old.to_file_offsets(claimed.start), new.to_file_offsets(moved), stored, new_stored)
        ),
        strict=True,
    ):
        common_size = min(size, new_size)
        rows = np.flatnonzero(
            (old.data[source : source + common_size] != new.data[destination : destination + common_size])
            & ~comparison.checked_bytes[destination : destination + common_size]
        )
        # Memory beyond a segment's p_filesz is zero.
        rest = (
            old.data[source + common_size : source + size]
            if size > common_size
            else new.data[destination + common_size : destination + new_size]
        )
        changed.append(start + (np.append(rows, common_size + np.flatnonzero(rest)) if len(rest) else rows))
    field_addresses = np.concatenate(changed)
    comparison.findings.checked["bytes"] = int(stored.sum())
    if old.word_size == 4 or not has_relocations:
        field_addresses = _exclude_plausible_fields(comparison, field_addresses, got_base, has_relocations)
    field_addresses = field_addresses[np.diff(field_addresses, prepend=-8) >= 4]
    comparison.findings.add_differences(field_addresses, claimed.translate(field_addresses), "its bytes have changed")
    _check_code_gaps(comparison)


def _exclude_plausible_fields(
    comparison: Comparison, field_addresses: Int64Array, got_base: int, has_relocations: bool
) -> Int64Array:
    """Return the `field_addresses` that are not in a 4-byte field whose target moved by some unit's shift.

    With `has_relocations`, only the GOT operand that a relaxed i386 TLS sequence gains is excluded.
    """
    claimed, got_shift = comparison.claimed, comparison.claimed.get_shifts(to_int64([got_base]))
    # mold's i386 code is relative to .got, which only relocations would show.
    got = comparison.old.get_section_by_name(".got")
    other_got_shift = comparison.find_section_shifts(to_int64([got.address])) if got and got.size else got_shift
    is_plausible = np.zeros(len(field_addresses), bool)
    for byte_index in range(4):
        field = field_addresses - byte_index
        if has_relocations:
            target = comparison.old.read(field, "<i4") + got_base
            is_plausible |= comparison.old.is_in_sections(target, (".got",)) & (
                claimed.matches_shift(target, comparison.compute_target_shifts(field, 4, got_shift))
            )
            continue
        for base_shift in (0, claimed.get_shifts(field), got_shift, other_got_shift):
            is_plausible |= claimed.is_any_unit_shift(comparison.compute_target_shifts(field, 4, base_shift))
    if not has_relocations:
        comparison.findings.unchecked.append(
            "which unit each pointer must follow, since the original has no static relocations"
        )
    return field_addresses[~is_plausible]


def _check_code_gaps(comparison: Comparison) -> None:
    new, claimed = comparison.new, comparison.claimed
    for section in (section for section in new.memory_sections if section.is_code):
        start = (claimed.start + claimed.shift - section.address).clip(0, section.size)
        end = (claimed.end + claimed.shift - section.address).clip(0, section.size)
        is_not_trap = (new.get_contents(section) != INT3) & ~comparison.checked_bytes[section.offset :][: section.size]
        for offset in np.flatnonzero(is_not_trap & ~mark_covered(section.size, start, end))[:1].tolist():
            comparison.findings.add_difference(
                0, section.address + offset, "a gap between units has a byte other than int3", section.name
            )
