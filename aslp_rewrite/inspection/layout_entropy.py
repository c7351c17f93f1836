"""Counts a map's units by section and by adjacency constraint, and estimates the bits that an attacker must guess."""

from typing import NamedTuple

from aslp_rewrite.elf import constants as c
from aslp_rewrite.inspection.guessing import GuessingBits, estimate_bits
from aslp_rewrite.layout.program_headers import get_segment_constraint
from aslp_rewrite.model.rewrite_map import ConstraintReason, Region, RewriteMap, SegmentConstraint, ShuffleMode

_NO_FLAG = "none: the program depends on the distance"
_CONSTRAINT_DESCRIPTIONS = {
    ConstraintReason.STATIC: ("a reference may target any static object of its source file", "$(aslp-rewrite flags)"),
    ConstraintReason.SHORT_JUMP: ("a rel8 jump has no room for a thunk", "-ffunction-sections"),
    ConstraintReason.OPAQUE_CODE: (
        "code that may contain data references adjacent functions",
        "-ffunction-sections, except for assembly",
    ),
    ConstraintReason.FALL_THROUGH: (
        "a function may fall through to the next",
        "-fasynchronous-unwind-tables, except for assembly",
    ),
    ConstraintReason.SPLIT_DWARF: (
        "a .dwo file has offsets from the start of the section",
        "-ffunction-sections, or no -gsplit-dwarf",
    ),
    ConstraintReason.LABEL: ("a label may mark an end as well as a start", _NO_FLAG),
    ConstraintReason.OFFSET: ("a field stores the offset between them", _NO_FLAG),
}
_SEGMENT_DESCRIPTIONS = {
    SegmentConstraint.FREE: "move independently",
    SegmentConstraint.ORDERED: "keep their order, since libraries or libc can read their bounds",
    SegmentConstraint.COMPACT: "stay adjacent, since the file uses their bounds, or is a static PIE or dynamic loader",
    SegmentConstraint.PINNED: "keep their addresses, for a sanitizer, a profiler, MAP_32BIT or a chosen address",
}


class SectionRow(NamedTuple):
    """A shuffled section, in which `members` functions, objects or slots form `units` movable units."""

    name: str
    member_kind: str
    members: int
    units: int
    size: int
    largest_unit: int


class ConstraintRow(NamedTuple):
    """The units that one kind of constraint applies to, and the build flag that removes it."""

    reason: str
    units: int
    members: int
    remedy: str


class LayoutEntropy(NamedTuple):
    sections: list[SectionRow]
    constraints: list[ConstraintRow]
    segments: str
    function_bits: GuessingBits
    object_bits: GuessingBits


def measure_layout_entropy(rewrite_map: RewriteMap) -> LayoutEntropy:
    units, shuffled = (
        rewrite_map.units,
        [region for region in rewrite_map.regions if region.shuffle_mode == ShuffleMode.SHUFFLED],
    )
    sections = [
        _build_section_row(rewrite_map, region)
        for region in rewrite_map.regions
        if region.shuffle_mode in (ShuffleMode.SHUFFLED, ShuffleMode.SLOTS)
    ]
    constraints = [
        ConstraintRow(reason, int(is_constrained.sum()), int(units.member_count[is_constrained].sum()), remedy)
        for flag, (reason, remedy) in _CONSTRAINT_DESCRIPTIONS.items()
        if (is_constrained := (units.constraint_reasons & flag != 0) & (units.member_count > 1)).any()
    ]
    loads = [segment for segment in rewrite_map.segments if segment.type == c.PT_LOAD]
    code = [region for region in shuffled if region.is_code]
    data = [region for region in shuffled if loads[region.load_index].flags & c.PF_W]
    segments = _SEGMENT_DESCRIPTIONS[get_segment_constraint(rewrite_map)]
    return LayoutEntropy(
        [row for row in sections if row.size],
        constraints,
        segments,
        estimate_bits(rewrite_map, code),
        estimate_bits(rewrite_map, data),
    )


def _build_section_row(rewrite_map: RewriteMap, region: Region) -> SectionRow:
    members, sizes = rewrite_map.units.member_count[region.units], rewrite_map.units.size[region.units]
    member_kind = "slots" if region.shuffle_mode == ShuffleMode.SLOTS else "functions" if region.is_code else "objects"
    count = int((members > 0).sum())
    if region.shuffle_mode == ShuffleMode.SLOTS:
        count -= int(rewrite_map.units.pins[region.units].sum())
    return SectionRow(region.name, member_kind, int(members.sum()), count, region.end - region.start, int(sizes.max()))
