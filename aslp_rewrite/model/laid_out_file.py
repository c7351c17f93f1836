"""An ELF file together with its layout."""

from collections import defaultdict
from typing import NamedTuple

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model.rewrite_map import Layout, RewriteMap
from aslp_rewrite.util.arrays import Int64Array, to_int64


class LaidOutFile(NamedTuple):
    elf: ElfFile
    layout: Layout


def compute_section_addresses(rewrite_map: RewriteMap, layout: Layout) -> list[int]:
    shifts = (layout.region_start - rewrite_map.linked.region_start).tolist()
    return [section.address + shifts[section.region] for section in rewrite_map.sections]


def find_section_indices(rewrite_map: RewriteMap, file: LaidOutFile) -> Int64Array:
    """Return the index in `file` of each section of `rewrite_map`, or 0 for an empty one that strip removed."""
    indices_by_key: dict[tuple[str, int], list[int]] = defaultdict(list)
    for index, section in enumerate(file.elf.sections):
        if section.is_alloc:
            indices_by_key[section.name, section.address].insert(0, index)
    keys = zip(
        (section.name for section in rewrite_map.sections),
        compute_section_addresses(rewrite_map, file.layout),
        strict=True,
    )
    section_indices = to_int64([indices_by_key[key].pop() if indices_by_key[key] else 0 for key in keys])
    for indices in indices_by_key.values():
        for index in indices:
            if file.elf.sections[index].size:
                raise DamagedError(f"section {file.elf.sections[index].name} is not in its map")
    return section_indices
