"""Follows each entry of an x86-64 PIC jump table from its table's base, as the dispatching function does."""

import numpy as np

from aslp_rewrite.util.arrays import Int64Array, find_floor_index, is_in_sorted, sort_unique
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.disassembly import Disassembly

_MIN_ENTRY_COUNT, _ENTRY_SIZE = 3, 4


def check_jump_tables(comparison: Comparison, disassembly: Disassembly, entries: Int64Array) -> None:
    """Check `entries`, the sorted addresses of the PC-relative fields in data that name a code section.

    A table's base is the target of a `lea` in a function that has an indirect jump, and that an entry points into.
    """
    operands, function_starts = disassembly.operands, disassembly.entries
    rows = np.flatnonzero(
        is_in_sorted(operands.field_address, disassembly.address_operands) & is_in_sorted(operands.target, entries)
    )
    all_bases, referrer = operands.target[rows], find_floor_index(function_starts, operands.field_address[rows])
    is_dispatcher = is_in_sorted(referrer, sort_unique(find_floor_index(function_starts, disassembly.indirect_jumps)))
    function_count = len(function_starts) + 1
    dispatch_keys = sort_unique((find_floor_index(entries, all_bases) * function_count + referrer)[is_dispatcher])
    all_bases, value = sort_unique(all_bases), comparison.old.read(entries, "<i4")

    def read_entries(bases: Int64Array) -> tuple[Int64Array, Int64Array]:
        """Return each entry's base row, or -1 if no base is contiguous with it, and whether it enters a dispatcher."""
        base = np.append(bases, 0)[find_floor_index(bases, entries)]
        first = find_floor_index(entries, base)
        is_contiguous = (entries - base == _ENTRY_SIZE * (np.arange(len(entries)) - first)) & (first >= 0)
        keys = first * function_count + find_floor_index(function_starts, base + value - 1)
        return np.where(is_contiguous, first, -1), is_in_sorted(keys, dispatch_keys) & is_contiguous

    first, enters_dispatcher = read_entries(all_bases)
    is_base = np.bincount(first[first >= 0], minlength=len(entries)) >= _MIN_ENTRY_COUNT
    is_base &= np.bincount(first[enters_dispatcher], minlength=len(entries)) > 0
    table_first, enters_dispatcher = read_entries(entries[is_base])
    rows = np.flatnonzero((table_first >= 0) & ((table_first == first) | enters_dispatcher))
    base = entries[table_first[rows]]
    target, shifts = (
        base + value[rows],
        comparison.compute_target_shifts(entries[rows], _ENTRY_SIZE, comparison.claimed.get_shifts(base)),
    )
    # An entry for an unreachable case may point to the end of its function.
    is_correct = (shifts == comparison.claimed.get_shifts(target)) | (
        shifts == comparison.claimed.get_shifts(target - 1)
    )
    comparison.record_results("jump-table entries", entries[rows], _ENTRY_SIZE, target, is_correct)
