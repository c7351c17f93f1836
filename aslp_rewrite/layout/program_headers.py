"""Builds the program headers for a layout."""

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import Segment
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap, SegmentConstraint
from aslp_rewrite.util.arrays import align_up


def get_relro(rewrite_map: RewriteMap) -> Segment | None:
    return next((segment for segment in rewrite_map.segments if segment.type == c.PT_GNU_RELRO and segment.memsz), None)


def compute_load_alignments(rewrite_map: RewriteMap) -> list[int]:
    alignments = [max(segment.align, c.PAGE) for segment in rewrite_map.segments if segment.type == c.PT_LOAD]
    for region in rewrite_map.regions:
        alignments[region.load_index] = max(alignments[region.load_index], region.align)
    return alignments


def group_loads(rewrite_map: RewriteMap) -> list[int]:
    """Return the group index of each PT_LOAD. The segments of a group stay adjacent.

    All writable segments share a group, since garbage collectors scan up to _end.
    """
    flags = [segment.flags for segment in rewrite_map.segments if segment.type == c.PT_LOAD]
    last = next((index for index, flag in enumerate(flags) if flag & c.PF_W), len(flags) - 1)
    return [
        0 if get_segment_constraint(rewrite_map) >= SegmentConstraint.COMPACT else min(index, last)
        for index in range(len(flags))
    ]


def get_segment_constraint(rewrite_map: RewriteMap) -> SegmentConstraint:
    """Return the map's constraint, raised to COMPACT for a static PIE.

    The kernel maps a static PIE among the other mappings, and would place them in its holes.
    """
    header = rewrite_map.header
    has_interpreter = any(segment.type == c.PT_INTERP for segment in rewrite_map.segments)
    is_static_pie = not (header.is_fixed_address or header.is_library or has_interpreter)
    return SegmentConstraint(
        max(header.segment_constraint, SegmentConstraint.COMPACT if is_static_pie else SegmentConstraint.FREE)
    )


def build_program_headers(rewrite_map: RewriteMap, layout: Layout) -> tuple[list[Segment], int]:
    """Return the program header table for `layout`, and the file offset at which its segments end."""
    loads = _build_loads(rewrite_map, layout)
    file_size = 0
    follows_code = False
    for index in sorted(range(len(loads)), key=lambda index: loads[index].address):
        load = loads[index]
        # A page of the file that holds code holds nothing else, or that would be executable too.
        if follows_code or load.flags & c.PF_X:
            file_size = align_up(file_size, c.PAGE)
        loads[index] = load._replace(offset=file_size + (load.address - file_size) % load.align)
        file_size = loads[index].offset + load.filesz
        follows_code = bool(load.flags & c.PF_X)
    ascending = iter(sorted(loads, key=lambda load: load.address))
    table = [
        next(ascending) if segment.type == c.PT_LOAD else _move_segment(rewrite_map, layout, segment, region, loads)
        for segment, region in zip(rewrite_map.segments, rewrite_map.segment_regions, strict=True)
    ]
    return table, align_up(file_size, c.PAGE) if follows_code else file_size


def _build_loads(rewrite_map: RewriteMap, layout: Layout) -> list[Segment]:
    linked = [segment for segment in rewrite_map.segments if segment.type == c.PT_LOAD]
    extents: list[list[tuple[int, int, bool]]] = [[] for _ in linked]
    for region, start, end in zip(
        rewrite_map.regions, layout.region_start.tolist(), layout.region_end.tolist(), strict=True
    ):
        extents[region.load_index].append((start, end, region.is_nobits))
    loads: list[Segment] = []
    for load, load_extents, alignment in zip(linked, extents, compute_load_alignments(rewrite_map), strict=True):
        start, end = min(start for start, _, _ in load_extents), max(end for _, end, _ in load_extents)
        file_end = max((end for _, end, is_nobits in load_extents if not is_nobits), default=start)
        # A stored layout may be from a release that kept only the regions' alignment.
        if (start - load.address) % alignment and load.align > c.PAGE:
            alignment = max(
                c.PAGE, *(region.align for region in rewrite_map.regions if region.load_index == len(loads))
            )
        loads.append(load._replace(address=start, filesz=file_end - start, memsz=end - start, align=alignment))
    return loads


def _move_segment(
    rewrite_map: RewriteMap, layout: Layout, segment: Segment, region: int, loads: list[Segment]
) -> Segment:
    """Return `segment`, which is not a PT_LOAD, moved with the `region` that it starts in."""
    if region < 0:
        return segment
    load = loads[rewrite_map.regions[region].load_index]
    address = segment.address + int(layout.region_start[region]) - rewrite_map.regions[region].start
    moved = segment._replace(address=address, offset=load.offset + address - load.address)
    if segment.type != c.PT_GNU_RELRO:
        return moved
    # mold starts RELRO at .tbss, a few bytes below the PT_LOAD, which may now be in an unmapped page.
    address = max(address, load.address)
    moved = moved._replace(address=address, offset=load.offset + address - load.address)
    last = max(index for index, region in enumerate(rewrite_map.regions) if region.start < segment.end)
    end = int(layout.region_end[last]) - max(rewrite_map.regions[last].end - segment.end, 0)
    size = end + (segment.end - end) % c.PAGE - address
    return moved._replace(memsz=size, filesz=min(size, load.address + load.filesz - address))
