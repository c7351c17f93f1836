"""The table in which each pass returns its constraints, and how the tables are combined."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.partition.atoms import Atoms
from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.model.rewrite_map import ConstraintReason, Pin, ShuffleMode
from aslp_rewrite.util.arrays import (
    ByteArray,
    Columns,
    Int64Array,
    mark_covered,
    mark_run_starts,
    sort_unique,
    to_int64,
)


@dataclass(frozen=True)
class AdjacencyConstraints(Columns):
    """Each row says that the atoms from `first` to `last` keep their distances, or that atom `first` is pinned."""

    first: Int64Array
    last: Int64Array
    reason: ByteArray  # a ConstraintReason, or 0 in a row that pins
    pin: ByteArray  # a Pin, or 0


class AtomLinks(NamedTuple):
    """All constraints combined, by atom."""

    to_previous: ByteArray  # the ConstraintReason bits for which it keeps its distance from the preceding atom
    pins: ByteArray  # Pin bits


def _make_rows(first: Int64Array, last: Int64Array, reason: int, pin: int) -> AdjacencyConstraints:
    return AdjacencyConstraints(first, last, np.full(len(first), reason, np.uint8), np.full(len(first), pin, np.uint8))


def join_constraints(tables: Iterable[AdjacencyConstraints]) -> AdjacencyConstraints:
    return AdjacencyConstraints.join([_make_rows(to_int64(), to_int64(), 0, 0), *tables])


def link_atoms(one: Int64Array, other: Int64Array, reason: ConstraintReason) -> AdjacencyConstraints:
    """Return constraints that keep each atom of `one` at its distance from the paired atom of `other`."""
    rows = np.flatnonzero(one != other)
    return _make_rows(np.minimum(one[rows], other[rows]), np.maximum(one[rows], other[rows]), reason, 0)


def link_within_region(
    atoms: Atoms, one: Int64Array, other: Int64Array, reason: ConstraintReason
) -> AdjacencyConstraints:
    """Like `link_atoms`, for a dependence between parts of one input section. Atoms of two regions cannot have one."""
    rows = np.flatnonzero((np.minimum(one, other) >= 0) & (np.maximum(one, other) < len(atoms)))
    rows = rows[atoms.region[one[rows]] == atoms.region[other[rows]]]
    return link_atoms(one[rows], other[rows], reason)


def pin_atoms(atoms: Int64Array, position: Pin) -> AdjacencyConstraints:
    return _make_rows(atoms, atoms, 0, position)


def combine_constraints(program: Program, constraints: AdjacencyConstraints) -> AtomLinks:
    """Return the links that `constraints` imply. A link may cross regions, which then stay adjacent.

    It cannot cross the edge of a segment, or a RELR table, whose size changes: that raises UnsupportedError.
    """
    atoms, first, last = program.atoms, constraints.first, constraints.last
    block_keys = [2 * region.load_index + (region.shuffle_mode == ShuffleMode.RELR) for region in program.plan.regions]
    block = np.cumsum(mark_run_starts(to_int64(block_keys)))[atoms.region]
    for row in np.flatnonzero(block[first] != block[last])[:1]:
        addresses = f"{atoms.start[first[row]]:#x} and {atoms.start[last[row]]:#x}"
        cause = f"the distance between {addresses} matters, but spans segments or a RELR table"
        raise UnsupportedError(cause, "leave this file unpermuted")
    links = AtomLinks(np.zeros(len(atoms), np.uint8), np.zeros(len(atoms), np.uint8))
    for reason in sort_unique(constraints.reason):
        rows = np.flatnonzero(constraints.reason == reason)
        links.to_previous[mark_covered(len(atoms), first[rows] + 1, last[rows] + 1)] |= reason
    rows = np.flatnonzero(constraints.pin)
    np.bitwise_or.at(links.pins, first[rows], constraints.pin[rows])
    return links
