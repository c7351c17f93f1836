"""The rewrite map: a file's units, and every field that holds an address.

A map never changes, and is in the addresses that the linker chose. One formula patches every field:

    new field = old field + shift(target) - shift(base)

A target is a unit or an anchor. Anchors are numbered after the units, and represent the boundaries of regions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import NamedTuple

import numpy as np

from aslp_rewrite.elf.file import Segment
from aslp_rewrite.model.edits import InstructionEdits
from aslp_rewrite.util.arrays import AnyArray, BoolArray, Columns, Int64Array, to_int64


class ShuffleMode(IntEnum):
    """How a region's units are arranged."""

    WHOLE = 0  # the region is a single unit
    SHUFFLED = 1
    SLOTS = 2  # units of equal size are permuted
    RELR = 3  # a table that is encoded again for each layout


class SegmentConstraint(IntEnum):
    """The restriction on moving segments. Each value includes the preceding ones."""

    FREE = 0
    ORDERED = 1  # they keep their order
    COMPACT = 2  # they also stay adjacent
    PINNED = 3  # they also keep their start address


class ConstraintReason(IntFlag):
    """Why adjacent atoms must stay in one unit."""

    FALL_THROUGH = 1  # control continues into the next atom
    SHORT_JUMP = 2  # a two-byte jump can have no thunk
    OPAQUE_CODE = 4  # bytes in a code section cannot be decoded reliably
    LABEL = 8  # labels delimit a range of several atoms
    STATIC = 16  # a section-relative reference has an ambiguous target
    OFFSET = 32  # an atom is reached at an offset from another
    SPLIT_DWARF = 64  # a .dwo file has offsets between them


class Pin(IntFlag):
    """Where a unit must stay. A code region with a FIRST or LAST unit also keeps its position among the others."""

    SLOT = 1  # at its index in a GOT or PLT
    FIRST = 2  # at the start of its region
    LAST = 4  # at the end of its region
    ADJACENT = 8  # at its distance from the last unit of the preceding region


class FixupKind(IntEnum):
    WORD64 = 0
    SIGNED32 = 1
    UNSIGNED32 = 2
    WRAPPING32 = 3  # i386, where every sum is taken modulo 2**32


class FixupBase(IntEnum):
    NONE = 0
    PC = 1  # the unit that contains the field
    GOT = 2


class Region(NamedTuple):
    """Consecutive sections that stay contiguous in every layout."""

    name: str
    shuffle_mode: ShuffleMode
    start: int
    end: int
    align: int
    load_index: int  # of its segment, among the PT_LOADs
    is_code: bool
    is_nobits: bool  # has no bytes in the file
    first_unit: int = 0
    stop_unit: int = 0

    @property
    def units(self) -> slice:
        return slice(self.first_unit, self.stop_unit)


class MappedSection(NamedTuple):
    name: str
    address: int
    region: int


class BoundarySymbol(NamedTuple):
    """A symbol that does not lie inside the unit that it follows."""

    name: str
    address: int
    target: int


@dataclass(frozen=True)
class Units(Columns):
    """The address ranges that move independently, in address order."""

    start: Int64Array
    size: Int64Array
    align: Int64Array  # the address is kept modulo this
    pins: Int64Array  # Pin bits
    member_count: Int64Array  # of functions or objects
    constraint_reasons: Int64Array  # ConstraintReason bits


@dataclass(frozen=True)
class Probes(Columns):
    """The address fields in .note.stapsdt, which is not allocated."""

    offset: Int64Array
    target: Int64Array


class Fixups(NamedTuple):
    """Fields of one kind, in address order."""

    kind: FixupKind
    base: FixupBase
    field_address: AnyArray
    target: AnyArray


class Anchors(NamedTuple):
    """Numbers the targets that are not units."""

    unit_count: int
    region_count: int

    def get_region_start(self, region: int) -> int:
        return self.unit_count + region

    def get_region_end(self, region: int) -> int:
        return self.unit_count + self.region_count + region

    @property
    def code_end(self) -> int:
        return self.unit_count + 2 * self.region_count

    @property
    def absolute(self) -> int:
        """The target of address 0 and of absolute symbols, which never move."""
        return self.code_end + 1


class MapHeader(NamedTuple):
    word_size: int
    is_fixed_address: bool
    is_library: bool
    segment_constraint: SegmentConstraint
    entry: int
    entry_target: int
    got_target: int
    undershoot: int  # the largest distance that an unsigned 32-bit field points below its target unit
    overshoot: int  # the largest distance that a signed 32-bit field points outside its target unit


@dataclass(frozen=True)
class RewriteMap:
    header: MapHeader
    segments: Sequence[Segment]  # without file offsets
    segment_regions: Sequence[int]  # the region that each segment starts in, or -1
    regions: Sequence[Region]
    sections: Sequence[MappedSection]
    boundary_symbols: Sequence[BoundarySymbol]
    stale_sections: Sequence[str]  # non-allocated sections with addresses that no fixup covers
    units: Units
    edits: InstructionEdits
    probes: Probes
    relr_addresses: Int64Array
    fixups: Sequence[Callable[[], Fixups]]  # chunks, unpacked on demand so that threads share the work

    @property
    def anchors(self) -> Anchors:
        return Anchors(len(self.units), len(self.regions))

    @property
    def linked(self) -> "Layout":
        """The layout that the linker chose."""
        starts, ends = (
            to_int64([region.start for region in self.regions]),
            to_int64([region.end for region in self.regions]),
        )
        return Layout(self.units.start, starts, ends)

    def repeat_per_unit(self, per_region: Sequence[bool] | AnyArray) -> AnyArray:
        """Expand `per_region`, which has one value for each region, to one value for each unit."""
        return np.repeat(per_region, [region.stop_unit - region.first_unit for region in self.regions])

    def mark_copied_units(self) -> BoolArray:
        """Return a mask of the units whose bytes a rewrite copies: all but those of NOBITS and RELR regions."""
        return self.repeat_per_unit(
            [not region.is_nobits and region.shuffle_mode != ShuffleMode.RELR for region in self.regions]
        )

    def compute_output_sizes(self) -> Int64Array:
        """Return each unit's size in a permuted file, where it includes the patches that extend past its end."""
        sizes, patches = self.units.size.copy(), self.edits.patches
        np.maximum.at(sizes, patches.unit, patches.end - self.units.start[patches.unit])
        return sizes

    def get_target_addresses(self, layout: "Layout") -> Int64Array:
        """Return the address of each unit and anchor in `layout`."""
        code_end = layout.region_end[[region.is_code for region in self.regions]].max(initial=0)
        return np.concatenate([layout.address, layout.region_start, layout.region_end, [code_end, 0]])

    def compute_shifts(self, before: "Layout", after: "Layout") -> Int64Array:
        """Return each target's address in `after` minus its address in `before`."""
        return self.get_target_addresses(after) - self.get_target_addresses(before)


class Layout(NamedTuple):
    """The addresses that one file gives to the units and regions of a map."""

    address: Int64Array  # of each unit
    region_start: Int64Array
    region_end: Int64Array
