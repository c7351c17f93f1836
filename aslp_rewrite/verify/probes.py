"""Checks the addresses in SystemTap probe notes."""

import numpy as np

from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import Int64Array, is_in_sorted, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import Image


def check_probes(comparison: Comparison) -> None:
    old, new = (_read_probe_addresses(image) for image in (comparison.old, comparison.new))
    expected = np.where(comparison.claimed.contains(old), comparison.claimed.translate(old), old)
    if len(old) == len(new):
        comparison.findings.add_differences(
            old[expected != new], new[expected != new], "its probe note does not have its new address"
        )
        return
    # The first of a note's three addresses is its site.
    is_missing = ~is_in_sorted(expected[::3], np.sort(new[::3]))
    comparison.findings.add_differences(old[::3][is_missing], expected[::3][is_missing], "its probe note is missing")
    if not is_missing.any():
        comparison.findings.add_difference(0, 0, f"it has {len(new) // 3} notes, not {len(old) // 3}", ".note.stapsdt")


def _read_probe_addresses(image: Image) -> Int64Array:
    """Return the site, base and semaphore address of each note in .note.stapsdt, as one flat array."""
    section = image.get_section_by_name(".note.stapsdt")
    data, offset = image.get_contents(section) if section else image.data[:0], 0
    addresses: list[int] = []
    while offset + 12 <= len(data):
        name_size, body_size, _ = data[offset : offset + 12].view("<u4").tolist()
        body = offset + 12 + -(-name_size // 4) * 4
        if body + 3 * image.word_size > len(data):
            raise DamagedError(
                f"the note at offset {offset:#x} of .note.stapsdt has n_namesz={name_size}, past its end"
            )
        addresses += data[body : body + 3 * image.word_size].view("<i8" if image.word_size == 8 else "<u4").tolist()
        offset = body + -(-body_size // 4) * 4
    return to_int64(addresses)
