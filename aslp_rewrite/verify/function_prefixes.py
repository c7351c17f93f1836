"""Checks that the bytes reserved before a function, as by -fpatchable-function-entry, moved with it."""

import numpy as np

from aslp_rewrite.util.arrays import (
    Int64Array,
    expand_ranges,
    find_floor_index,
    sort_unique,
    to_int64,
)
from aslp_rewrite.verify.alignment import SLOT_SECTIONS
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import FUNC

_MAX_PREFIX_SIZE = 4096


def check_function_prefixes(comparison: Comparison, patchable_entries: Int64Array) -> None:
    """Check the bytes before a function if alignment does not explain them, or if `patchable_entries` lists them.

    `patchable_entries` has the addresses in __patchable_function_entries.
    """
    old, symbols = comparison.old, comparison.old.symtab
    code = [
        section for section in old.memory_sections if section.is_code and not section.name.startswith(SLOT_SECTIONS)
    ]
    rows = np.flatnonzero(
        symbols.has_address & (symbols.type == FUNC) & old.is_in_sections(symbols.value, tuple(s.name for s in code))
    )
    rows = rows[np.lexsort((symbols.size[rows], symbols.value[rows]))]
    entry, size = symbols.value[rows], symbols.size[rows]
    section = find_floor_index(to_int64([section.address for section in code]), entry)
    section_alignment = to_int64([max(section.align, 1) for section in code])[section]
    previous_end = np.append(0, np.maximum.accumulate(entry + size)[:-1])[: len(rows)]
    follows_sized = (np.append(0, size[:-1]) > 0) & (np.append(-1, section[:-1]) == section)
    is_reserved = follows_sized[: len(rows)] & (entry - previous_end >= np.minimum(entry & -entry, section_alignment))
    # Only the end of a long gap is certain to be the prefix, since functions without symbols may precede it.
    prefix_start = np.maximum(previous_end, entry - np.minimum(entry & -entry, section_alignment))[is_reserved]
    is_fill = np.isin(old.read(entry[is_reserved] - 1, "u1"), (0x90, 0xCC)) & (
        old.read(prefix_start, "u1") == old.read(entry[is_reserved] - 1, "u1")
    )
    following = np.searchsorted(entry, patchable_entries)
    is_listed = (following < len(entry)) & (patchable_entries >= np.append(previous_end, 0)[following])
    is_listed &= np.append(entry, 0)[following] - patchable_entries < _MAX_PREFIX_SIZE
    is_listed &= old.read(np.append(entry, 0)[following] - 1, "u1") == 0x90
    prefix_start = np.append(prefix_start[is_fill], patchable_entries[is_listed])
    entry = np.append(entry[is_reserved][is_fill], entry[following[is_listed]])
    addresses, range_index = expand_ranges(prefix_start, entry)
    shift = comparison.claimed.get_shifts(entry)[range_index]
    is_changed = (comparison.claimed.get_shifts(addresses) != shift) | (
        comparison.new.read(addresses + shift, "u1") != old.read(addresses, "u1")
    )
    changed = sort_unique(entry[range_index[is_changed]])
    comparison.findings.add_differences(
        changed, comparison.claimed.translate(changed), "the bytes reserved before it have changed"
    )
