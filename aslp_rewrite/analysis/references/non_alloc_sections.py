"""Sections without SHF_ALLOC that hold addresses."""

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.elf.notes import read_notes
from aslp_rewrite.elf.relocations import read_relocations
from aslp_rewrite.elf.sections import PROBE_NOTES, is_layout_dependent
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.model.rewrite_map import Probes
from aslp_rewrite.util.arrays import to_int64, view_unaligned

_NT_STAPSDT = 3


def find_probes(program: Program) -> Probes:
    """Return the three addresses of each probe note, with their atoms: its site, .stapsdt.base and its semaphore."""
    elf = program.elf
    section = elf.get_section_by_name(PROBE_NOTES)
    if section is None or section.is_alloc:
        return Probes(to_int64(), to_int64())
    data = elf.get_contents(section)
    notes = [note for note in read_notes(data) if (note.owner, note.type) == (b"stapsdt", _NT_STAPSDT)]
    for note in notes:
        if len(note.body) < 3 * elf.word_size:
            raise DamagedError(f"a note in {PROBE_NOTES} has n_descsz={len(note.body)}, too small for three addresses")
    offset = to_int64([note.body_offset + index * elf.word_size for note in notes for index in range(3)])
    address = to_int64(view_unaligned(data, elf.format.address)[offset])
    is_in_file = (address != 0) & (program.get_section_kind(address) != SectionKind.NON_ALLOC)
    return Probes(offset[is_in_file], program.atoms.find(address[is_in_file]))


def find_stale_sections(program: Program) -> list[str]:
    """Return the names of the sections whose relocations show that they hold addresses, in an unknown format."""
    elf, names = program.elf, set()
    for table in elf.sections:
        if table.holds_relocations and not table.is_alloc:
            target = elf.sections[table.info]
            if not target.name:
                raise DamagedError(f"{table.name} has sh_info={table.info}, which is a section without a name")
            if not target.is_alloc and target.name != PROBE_NOTES and not is_layout_dependent(target):
                symbols = read_relocations(elf, table).symbol
                if symbols.max(initial=0) >= len(program.symbols):
                    raise DamagedError(
                        f"{table.name} names symbol {symbols.max()}, but .symtab has {len(program.symbols)}"
                    )
                section_indices = program.symbols.section[symbols]
                if np.any(program.plan.kind[section_indices.clip(0)] != SectionKind.NON_ALLOC):
                    names.add(target.name)
    return sorted(names)
