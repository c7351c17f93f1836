"""Groups the allocated sections into regions, and classifies each by how it is split into atoms."""

import itertools
import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile, Section
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.model.rewrite_map import Region, ShuffleMode
from aslp_rewrite.util.arrays import Int64Array, find_floor_index, to_int64
from aslp_rewrite.x86.relaxations import is_padding


class SectionKind(IntEnum):
    NON_ALLOC = 0
    WHOLE = 1  # is not split, like the data sections of an exact build
    CODE = 2
    DATA = 3
    PLT = 4
    GOT = 5


class SectionPlan(NamedTuple):
    regions: list[Region]
    members: list[list[int]]  # each region's sections
    kind: Int64Array  # the SectionKind of each section
    region: Int64Array  # of each section, or -1
    start: Int64Array  # of each section. An empty one counts as lying between its neighbours
    end: Int64Array

    def find_section(self, addresses: Int64Array) -> Int64Array:
        """Return the index of the section that contains each address, or 0."""
        nonempty = np.flatnonzero(self.end > self.start)
        nonempty = nonempty[np.argsort(self.start[nonempty])]
        index = nonempty[find_floor_index(self.start[nonempty], addresses)]
        return np.where((addresses >= self.start[index]) & (addresses < self.end[index]), index, 0)


_FAMILY = re.compile(r"(\.text|\.data\.rel\.ro|\.data|\.bss(?!\.rel\.ro)|\.rodata)(\.|$)")
_PLT_NAMES = {".plt", ".plt.got", ".plt.sec", ".plt.bnd", ".iplt"}
_GOT_NAMES = {".got", ".got.plt"}
_SLOT_ALIGNMENT = 16
# The sections of code or data that linkers create, or that their default scripts align by sh_addralign alone.
_STANDARD_NAMES = {
    *(".text", ".data", ".data.rel.ro", ".bss", ".rodata", ".init", ".fini", ".interp", ".tdata", ".tbss"),
    *(".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".sframe", ".tm_clone_table", ".stapsdt.base"),
    *(".ctors", ".dtors", ".jcr", ".relro_padding", ".bss.rel.ro", ".dynbss", ".copyrel", ".copyrel.rel.ro"),
    *_PLT_NAMES,
    *_GOT_NAMES,
}


def is_standard_section(section: Section) -> bool:
    return section.name in _STANDARD_NAMES or section.type not in (c.SHT_PROGBITS, c.SHT_NOBITS)


class _RegionKey(NamedTuple):
    """Adjacent sections with equal keys share a region."""

    order: ShuffleMode
    family: str
    load: int
    code: bool
    is_nobits: bool
    is_in_relro: bool = False
    separate_index: int = 0


def plan_regions(elf: ElfFile) -> SectionPlan:
    count = len(elf.sections)
    section_kinds, region_of = np.zeros(count, np.int64), np.full(count, -1)
    alloc_indices, start, end = _compute_extents(elf)
    loads = find_floor_index(to_int64([load.address for load in elf.loads]), start).clip(0).tolist()
    headers = _RegionKey(ShuffleMode.WHOLE, "", 0, False, False)
    keys = [(headers, 0), *((_get_region_key(elf, index, loads[index]), index) for index in alloc_indices)]
    start[0] = elf.loads[0].address
    end[0] = start[0] + elf.headers_size
    regions: list[Region] = []
    members = []
    for key, group in itertools.groupby(keys, lambda pair: pair[0]):
        indices = [index for _, index in group]
        sections = [elf.sections[index] for index in indices]
        name = key.family if key.family and len(indices) > 1 else sections[0].name
        alignment = max(
            _SLOT_ALIGNMENT if key.order == ShuffleMode.SLOTS else 8, *(section.align for section in sections)
        )
        extent = int(start[indices[0]]), int(end[indices[-1]])
        region_of[indices] = len(regions)
        section_kinds[indices] = [_get_section_kind(key, section) for section in sections]
        regions.append(Region(name, key.order, *extent, alignment, key.load, key.code, key.is_nobits))
        members.append([index for index in indices if index])
    section_kinds[0], region_of[0], end[0] = SectionKind.NON_ALLOC, -1, start[0]
    _check_coverage(elf, regions)
    return SectionPlan(regions, members, section_kinds, region_of, start, end)


def _compute_extents(elf: ElfFile) -> tuple[list[int], Int64Array, Int64Array]:
    """Return the indices of the allocated sections in address order, and the start and end of every section."""
    alloc_indices = [index for index, section in enumerate(elf.sections) if section.is_alloc]
    start = to_int64([section.address * section.is_alloc for section in elf.sections])
    size = to_int64([section.size * (section.is_alloc and not section.is_tbss) for section in elf.sections])
    nonempty = [index for index in alloc_indices if size[index]]
    if (np.diff(start[nonempty]) < 0).any():
        alloc_indices.sort(key=lambda index: (start[index], size[index] > 0))
    ceiling = elf.loads[-1].end
    for index in reversed(alloc_indices):
        if size[index] and start[index] + size[index] > ceiling:
            raise DamagedError(
                f"section {elf.sections[index].name} ends at {start[index] + size[index]:#x}, above {ceiling:#x}"
            )
        ceiling = start[index] = min(start[index], ceiling)
    end = start + size
    for index in alloc_indices:
        if not size[index]:
            end[index] = _find_lowest_address(elf, elf.sections[index], int(start[index]))
    floor = np.maximum.accumulate(end[alloc_indices])
    start[alloc_indices], end[alloc_indices] = np.where(size[alloc_indices] > 0, start[alloc_indices], floor), floor
    return alloc_indices, start, end


def _find_lowest_address(elf: ElfFile, section: Section, address: int) -> int:
    """Return the lowest address for a `section` of no size at `address`, which need not be in a segment.

    mold puts .tbss just below the segment that it belongs to. Any other section joins the one before it.
    """
    if any(load.address <= address <= load.end for load in elf.loads):
        return address
    following = [load.address for load in elf.loads if load.address > address]
    return following[0] if section.is_tbss and following else elf.loads[0].address + elf.headers_size


def _get_region_key(elf: ElfFile, index: int, load: int) -> _RegionKey:
    section = elf.sections[index]
    is_nobits = section.type == c.SHT_NOBITS and not section.is_tbss
    key = _RegionKey(ShuffleMode.WHOLE, "", load, section.is_executable, is_nobits)
    if section.file_size and section.offset - section.address != elf.loads[load].offset - elf.loads[load].address:
        raise DamagedError(f"section {section.name} has sh_offset={section.offset:#x}, which its PT_LOAD contradicts")
    if section.type == c.SHT_RELR:
        return key._replace(order=ShuffleMode.RELR, separate_index=index)
    if section.file_size and section.name in (_PLT_NAMES if section.is_executable else _GOT_NAMES):
        return key._replace(order=ShuffleMode.SLOTS, separate_index=index)
    family = _FAMILY.match(section.name)
    relro = elf.get_segment(c.PT_GNU_RELRO)
    straddles_relro = relro is not None and section.address < relro.end < section.end
    is_ordinary = (
        section.type in (c.SHT_PROGBITS, c.SHT_NOBITS) and not section.flags & c.SHF_TLS and not straddles_relro
    )
    if (
        family
        and is_ordinary
        and (family[1] == ".text") == section.is_executable
        and not (is_nobits and section.is_executable)
    ):
        is_in_relro = relro is not None and relro.address <= section.address < relro.end
        return key._replace(order=ShuffleMode.SHUFFLED, family=family[1], is_in_relro=is_in_relro)
    # Adjacent code sections with names of their own share a region, since one may fall through into the next.
    return key._replace(separate_index=index * (section.is_executable and is_standard_section(section)))


def _get_section_kind(key: _RegionKey, section: Section) -> SectionKind:
    if key.order == ShuffleMode.SLOTS:
        return SectionKind.PLT if key.code else SectionKind.GOT
    if key.order != ShuffleMode.SHUFFLED or not section.size:
        return SectionKind.WHOLE
    return SectionKind.CODE if key.code else SectionKind.DATA if section.name == key.family else SectionKind.WHOLE


def _check_coverage(elf: ElfFile, regions: list[Region]) -> None:
    """Refuse a PT_LOAD with bytes that none of `regions` covers, since they would be lost."""
    for index, load in enumerate(elf.loads):
        load_regions = [region for region in regions if region.load_index == index]
        if not load_regions:
            raise UnsupportedError(
                f"the segment at {load.address:#x} holds no section", "use the linker's load_regions output"
            )
        file_end = load.address + load.filesz
        for region in load_regions:
            if region.end > region.start and region.end > (load.end if region.is_nobits else file_end):
                raise DamagedError(f"section {region.name} ends at {region.end:#x}, outside its PT_LOAD")
        edges = [load.address, *(edge for region in load_regions for edge in (region.start, region.end)), file_end]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            gap = elf.read_bytes(start, max(min(end, file_end) - start, 0))
            if gap.any() and not is_padding(gap.tobytes(), elf.word_size):
                raise UnsupportedError(
                    f"the bytes at {start:#x} belong to no section", "use the linker's load_regions output"
                )
    if regions[0].end > regions[1].start:
        raise DamagedError(f"section {regions[1].name} starts at {regions[1].start:#x}, inside the program headers")
