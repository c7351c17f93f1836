"""Updates the probe notes and the RELR table, which fixups do not cover."""

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.dynamic import read_dynamic_entries
from aslp_rewrite.elf.file import Section
from aslp_rewrite.elf.sections import PROBE_NOTES
from aslp_rewrite.layout.relr import build_relr_table
from aslp_rewrite.model.laid_out_file import LaidOutFile
from aslp_rewrite.model.rewrite_map import RewriteMap
from aslp_rewrite.util.arrays import to_int64, view_unaligned


def move_probes(rewrite_map: RewriteMap, source: LaidOutFile, destination: LaidOutFile) -> None:
    section = destination.elf.get_section_by_name(PROBE_NOTES)
    if section and len(rewrite_map.probes):
        words = view_unaligned(destination.elf.get_contents(section), destination.elf.format.address)
        shift = rewrite_map.compute_shifts(source.layout, destination.layout)
        words[rewrite_map.probes.offset] = to_int64(words[rewrite_map.probes.offset]) + shift[rewrite_map.probes.target]


def write_relr(rewrite_map: RewriteMap, destination: LaidOutFile) -> None:
    elf = destination.elf
    section: Section | None = elf.get_section_by_type(c.SHT_RELR)
    if section and section.size:
        elf.read_table(section, elf.format.address)[:] = build_relr_table(rewrite_map, destination.layout.address)
        entries = read_dynamic_entries(elf)
        entries["value"][entries["tag"] == c.DT_RELRSZ] = section.size
