"""Reads the relocations that the loader applies, from REL, RELA and RELR tables."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.analysis.partition.program import Program
from aslp_rewrite.analysis.partition.sections import SectionKind
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.dynamic import read_dynamic_values
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.relocations import Relocations, decode_relr, read_relocations
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.util.arrays import ByteArray, Int64Array, find_floor_index, sort_unique, to_int64
from aslp_rewrite.x86.relocations import DynamicKind, get_type_attribute, get_type_name

_TABLE_TAGS = ((c.DT_REL, c.DT_RELSZ), (c.DT_RELA, c.DT_RELASZ), (c.DT_JMPREL, c.DT_PLTRELSZ), (c.DT_RELR, c.DT_RELRSZ))


class DynamicRelocations(NamedTuple):
    """Sorted by `field_address`. Those from a RELR table have no `entry_address`."""

    field_address: Int64Array
    kind: ByteArray
    entry_address: Int64Array  # the address of its row in the table, or 0
    addend_address: Int64Array  # the address of its r_addend, or 0 where the field itself holds the addend
    addend: Int64Array
    overridden: Int64Array  # sorted addresses of the fields that hold no address in this file, whatever else says so

    def apply_addends(self, field_addresses: Int64Array, values: Int64Array) -> None:
        """Replace the `values` of the fields that the loader fills from r_addend, which lld leaves zero."""
        if len(self.field_address):
            row = find_floor_index(self.field_address, field_addresses)
            is_relative = (self.field_address[row] == field_addresses) & (self.kind[row] == DynamicKind.RELATIVE)
            values[is_relative] = self.addend[row[is_relative]]


def read_dynamic_relocations(program: Program) -> DynamicRelocations:
    elf, word_size = program.elf, program.elf.word_size
    tables, entry_addresses, addend_addresses = (
        [Relocations(to_int64(), to_int64(), to_int64(), to_int64())],
        [to_int64()],
        [to_int64()],
    )
    for section in elf.sections:
        if section.is_alloc and section.holds_relocations:
            if (section.type == c.SHT_RELA) != (word_size == 8):
                raise UnsupportedError(
                    f"{section.name} has sh_type={section.type}, the other architecture's relocation format",
                    "link it without -z rel and -z rela",
                )
            tables.append(read_relocations(elf, section))
            entry_addresses.append(np.arange(section.address, section.end, word_size * (3 if word_size == 8 else 2)))
            addend_addresses.append((entry_addresses[-1] + 2 * word_size) * (word_size == 8))
    rows = Relocations.join(tables)
    kind = get_type_attribute(word_size, rows.type, "dynamic")
    for row in np.flatnonzero(kind == DynamicKind.UNKNOWN)[:1]:
        cause = f"dynamic relocation {get_type_name(word_size, int(rows.type[row]))} is not understood"
        raise UnsupportedError(cause, "leave this file unpermuted")
    _check_tables_match_sections(elf)
    relr_addresses = read_relr_addresses(elf)
    zeros = np.zeros(len(relr_addresses), np.int64)
    field_address, kind = (
        np.append(rows.field_address, relr_addresses),
        np.append(kind, zeros + DynamicKind.RELATIVE).astype(np.uint8),
    )
    entry_address, addend_address = (
        np.concatenate([*entry_addresses, zeros]),
        np.concatenate([*addend_addresses, zeros]),
    )
    order = np.flatnonzero(kind != DynamicKind.NONE)
    order = order[np.argsort(field_address[order], kind="stable")]
    field_address, kind, entry_address, addend_address = (
        field_address[order],
        kind[order],
        entry_address[order],
        addend_address[order],
    )
    is_outside = (kind != DynamicKind.COPY) & (program.get_section_kind(field_address) == SectionKind.NON_ALLOC)
    for offset in field_address[is_outside][:1]:
        raise DamagedError(f"a dynamic relocation has r_offset={offset:#x}, outside every section")
    addend = np.append(rows.addend, zeros)[order]
    is_in_field = (addend_address == 0) & (kind != DynamicKind.COPY)
    addend[is_in_field] = elf.read(field_address[is_in_field], elf.format.address)
    overridden = sort_unique(field_address[(kind != DynamicKind.RELATIVE) & (kind != DynamicKind.COPY)])
    return DynamicRelocations(field_address, kind, entry_address, addend_address, addend, overridden)


def read_relr_addresses(elf: ElfFile) -> Int64Array:
    sections = [section for section in elf.sections if section.type == c.SHT_RELR]
    if len(sections) > 1:
        raise UnsupportedError("it has several RELR tables", "link it with the default linker script")
    return np.sort(decode_relr(elf.read_table(sections[0], elf.format.address))) if sections else to_int64()


def _check_tables_match_sections(elf: ElfFile) -> None:
    """The loader reads the dynamic section, and this analysis the section table. They must agree."""
    values = read_dynamic_values(elf)
    tables = [s for s in elf.sections if s.is_alloc and (s.holds_relocations or s.type == c.SHT_RELR)]
    for address_tag, size_tag in _TABLE_TAGS:
        start, size = values.get(address_tag, 0), values.get(size_tag, 0)
        if size != sum(table.size for table in tables if start <= table.address and table.end <= start + size):
            raise DamagedError(f"the dynamic tag {size_tag} gives {size} bytes of relocations, which no sections hold")
    dynamic, section = elf.get_segment(c.PT_DYNAMIC), elf.get_section_by_type(c.SHT_DYNAMIC)
    if (dynamic and dynamic.address) != (section and section.address):
        raise DamagedError("PT_DYNAMIC and the SHT_DYNAMIC section have different addresses, or one is missing")
