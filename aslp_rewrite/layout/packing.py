"""Arranges the units of one region, as offsets from its start."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.layout.randomness import RandomStream
from aslp_rewrite.util.arrays import BoolArray, Int64Array, align_up, sort_unique, to_int64

# Gaps are multiples of the alignment that compilers give functions, so few are lost to alignment.
_GRANULE = 16
# Up to this many bytes of alignment padding, the order stays uniformly random.
_NEGLIGIBLE_PADDING = 4096


class Blocks(NamedTuple):
    """The units of one region."""

    residue: Int64Array  # the linked offset, which the new offset must equal modulo `align`
    size: Int64Array
    align: Int64Array

    def reorder(self, order: Int64Array) -> "Blocks":
        return Blocks(self.residue[order], self.size[order], self.align[order])


def shuffle_blocks(blocks: Blocks, gap_budget: int, rng: RandomStream) -> tuple[Int64Array, int]:
    """Return offsets for `blocks` in random order, with about `gap_budget` bytes of gaps, and their total size."""
    count, order = len(blocks.size), rng.draw_permutation(len(blocks.size))
    alignment_padding = _compute_packed_size(blocks.reorder(order)) - int(blocks.size.sum())
    needs_reordering = alignment_padding > max(gap_budget // 2, _NEGLIGIBLE_PADDING)
    granule = min(int(blocks.align.max()), _GRANULE)
    gap_total = gap_budget // 2 if needs_reordering else max(gap_budget - alignment_padding, 0)
    gaps = np.empty(count, np.int64)
    gaps[order] = granule * np.diff(rng.draw_sorted_below(gap_total // granule + 1, count), prepend=0)
    if gap_budget:
        _add_gaps_between_neighbours(blocks, order, gaps)
    spaced = blocks._replace(size=blocks.size + gaps)
    if needs_reordering:
        order = _reorder_to_reduce_padding(spaced, order)
    offsets = np.empty(count, np.int64)
    offsets[order] = _compute_aligned_offsets(spaced.reorder(order))
    return offsets, int(offsets[order[-1]] + blocks.size[order[-1]])


def permute_slots(offsets: Int64Array, pins: Int64Array, rng: RandomStream) -> Int64Array:
    """Return `offsets` with the elements whose `pins` are 0 permuted."""
    free = np.flatnonzero(pins == 0)
    permuted = offsets.copy()
    permuted[free] = offsets[free[rng.draw_permutation(len(free))]]
    return permuted


def _add_gaps_between_neighbours(blocks: Blocks, order: Int64Array, gaps: Int64Array) -> None:
    """Enlarge `gaps` between blocks that are consecutive both in the linked file and in `order`.

    A small section has hardly any gap budget, so such blocks would often keep their distance.
    """
    first = order[:-1][np.diff(order) == 1]
    linked_gap = blocks.residue[first + 1] - blocks.residue[first] - blocks.size[first]
    gaps[first] = np.maximum(gaps[first], linked_gap + 1)


def _compute_packed_size(blocks: Blocks) -> int:
    return int(_compute_aligned_offsets(blocks)[-1] + blocks.size[-1])


def _compute_aligned_offsets(blocks: Blocks, max_alignment: int | None = None) -> Int64Array:
    """Return the lowest offsets that keep the order of `blocks`, and their alignment up to `max_alignment`.

    The offsets are fixed one bit at a time, from the lowest: padding of 2**k changes no lower bit.
    """
    padding = np.zeros(len(blocks.size), np.int64)
    starts = np.cumsum(blocks.size) - blocks.size
    rows, align, excess = np.arange(len(starts)), blocks.align, starts - blocks.residue
    bit, limit = 1, max_alignment or int(align.max())
    while bit < limit and len(rows):
        if align.min() <= bit:
            affected = np.flatnonzero(align > bit)
            rows, align, excess = rows[affected], align[affected], excess[affected]
        if (is_misaligned := _mark_misaligned(excess, bit)).any():
            padding[rows[is_misaligned]] += bit
            excess += bit * np.cumsum(is_misaligned)
        bit *= 2
    return to_int64(starts + np.cumsum(padding))


def _mark_misaligned(excess: Int64Array, bit: int) -> BoolArray:
    """Return a mask of the blocks that need `bit` more bytes of padding. `excess` is each offset minus its residue."""
    mask: BoolArray = np.diff(excess & bit != 0, prepend=False)
    return mask


def _reorder_to_reduce_padding(blocks: Blocks, order: Int64Array) -> Int64Array:
    """Return `order`, adjusted so that highly aligned blocks need less padding.

    A symbol's address may be highly aligned by coincidence, and padding for that would cost several per cent. An
    interval between two blocks aligned to 2**(k+1) needs no padding if it has an even number of runs whose length is an
    odd multiple of 2**k. Such runs are moved between intervals until most intervals do.
    """
    for bit in sort_unique(blocks.align[blocks.align > _GRANULE] // 2).tolist():
        order = order[_redistribute_odd_runs(blocks.reorder(order), bit)]
    return order


def _redistribute_odd_runs(blocks: Blocks, bit: int) -> Int64Array:
    """Return an order of `blocks` in which few intervals need `bit` bytes of padding."""
    offsets = _compute_aligned_offsets(blocks, max_alignment=bit)
    aligned_blocks = np.flatnonzero(blocks.align > bit)
    needs_padding = _mark_misaligned(offsets[aligned_blocks] - blocks.residue[aligned_blocks], bit)
    # A run starts at a block aligned to `bit`, and can go wherever the lower bits are the same.
    runs = np.flatnonzero(blocks.align >= bit)
    length = np.diff(offsets[runs], append=align_up(int(offsets[-1] + blocks.size[-1]), bit))
    interval = to_int64(np.cumsum(blocks.align[runs] > bit))
    movable = (blocks.align[runs] == bit) & (offsets[runs] % bit == 0) & (length % (2 * bit) == bit)
    movable = np.flatnonzero(movable & (interval < len(aligned_blocks)))
    odd_intervals = np.flatnonzero(
        needs_padding ^ (np.bincount(interval[movable], minlength=len(aligned_blocks)) % 2 == 1)
    )
    surplus_count = max(len(movable) - len(odd_intervals), 0)
    # Surplus runs are assigned in pairs, which keeps the parity of each interval.
    receiving_intervals = np.sort(
        np.append(odd_intervals[: len(movable)], interval[movable[np.arange(surplus_count) // 2 * 2]])
    )
    position = np.append(2 * runs, -2)
    position[movable] = 2 * aligned_blocks[receiving_intervals] - 1
    run_of_block = to_int64(np.cumsum(blocks.align >= bit) - 1)
    return np.argsort(position[run_of_block], kind="stable")
