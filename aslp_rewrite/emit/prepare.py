"""Writes the prepared file: the linker's addresses and bytes, with a map instead of the static relocations.

strip renumbers sections without updating .dynsym, so the allocated sections come first, where it keeps their indices.
"""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile, Section
from aslp_rewrite.elf.symbols import ABSOLUTE, SymbolTable, store_section_indices
from aslp_rewrite.elf.writer import NewSection, assemble_file, renumber_links, to_byte_array
from aslp_rewrite.model.rewrite_map import RewriteMap
from aslp_rewrite.storage.codec import pack_new_map
from aslp_rewrite.storage.digest import write_digest
from aslp_rewrite.storage.section import SECTION_NAME, pack_section
from aslp_rewrite.util.arrays import ByteArray, Int64Array, copy_bytes

_LINK_TIME_SECTION_TYPES = (
    c.SHT_REL,
    c.SHT_RELA,
    c.SHT_CREL,
    c.SHT_GROUP,
    c.SHT_LLVM_ADDRSIG,
    c.SHT_SYMTAB_SHNDX,
    c.SHT_NULL,
)


def make_map_section(contents: bytes) -> NewSection:
    return NewSection(Section(SECTION_NAME, c.SHT_NOTE, align=4), to_byte_array(contents))


def build_prepared_file(elf: ElfFile, rewrite_map: RewriteMap, merged: list[list[int]]) -> ElfFile:
    """`merged` lists, for each section of `rewrite_map`, the indices of the sections of `elf` that it replaces."""
    allocated = []
    for mapped, members in zip(rewrite_map.sections, merged, strict=True):
        section = elf.sections[members[0]]
        if len(members) > 1:
            region = rewrite_map.regions[mapped.region]
            section = section._replace(
                name=mapped.name,
                flags=section.flags & (c.SHF_ALLOC | c.SHF_WRITE | c.SHF_EXECINSTR),
                address=region.start,
                offset=section.offset + region.start - section.address,
                size=region.end - region.start,
                align=min(max(elf.sections[index].align for index in members), region.start & -region.start),
                entsize=0,
            )
        allocated.append(section)
    prepared = _rebuild_sections(elf, allocated, merged, [make_map_section(pack_section(*pack_new_map(rewrite_map)))])
    write_digest(prepared)
    return prepared


def remove_relocations(elf: ElfFile) -> ElfFile:
    """Return `elf` without static relocations and without a map, so that it can be stripped."""
    indices = [index for index, section in enumerate(elf.sections) if section.is_alloc]
    return _rebuild_sections(elf, [elf.sections[index] for index in indices], [[index] for index in indices], [])


def _rebuild_sections(
    elf: ElfFile, allocated: list[Section], merged: list[list[int]], added: list[NewSection]
) -> ElfFile:
    kept = [index for index in find_non_alloc_sections(elf) if elf.sections[index].type not in _LINK_TIME_SECTION_TYPES]
    new_index = np.zeros(len(elf.sections), np.int64)
    for new_section_index, members in enumerate([*merged, *([index] for index in kept)], 1):
        new_index[members] = new_section_index
    non_alloc = []
    for index in kept:
        header = renumber_links(elf.sections[index], new_index)
        if header.type == c.SHT_SYMTAB:
            table, extension = _filter_symbols(elf, elf.sections[index], header, new_index)
            non_alloc.append(table)
            if extension.any():
                extended = Section(".symtab_shndx", c.SHT_SYMTAB_SHNDX, link=int(new_index[index]), align=4, entsize=4)
                added = [NewSection(extended, extension), *added]
        else:
            non_alloc.append(NewSection(header, elf.get_contents(elf.sections[index])))
    loaded_size = max(load.offset + load.filesz for load in elf.loads)
    data = assemble_file(
        elf, loaded_size, [renumber_links(section, new_index) for section in allocated], non_alloc + added
    )
    copy_bytes(data[elf.format.header.itemsize : loaded_size], elf.data[elf.format.header.itemsize : loaded_size])
    result = ElfFile(data)
    for index, section in enumerate(elf.sections):
        if section.type == c.SHT_DYNSYM:
            old = SymbolTable(elf, section).section
            new = np.where(new_index[old.clip(0)] > len(allocated), ABSOLUTE, new_index[old.clip(0)])
            rows = result.read_table(result.sections[new_index[index]], elf.format.symbol)
            store_section_indices(rows, np.where(old <= 0, old, np.where(new == 0, ABSOLUTE, new)))
    return result


def find_non_alloc_sections(elf: ElfFile) -> list[int]:
    """Return their indices, except the null section and .shstrtab, which `assemble_file` creates."""
    names_index = elf.names_index
    is_shared = any(section.link == names_index for section in elf.sections)
    return [
        index
        for index, s in enumerate(elf.sections)
        if index and not s.is_alloc and (index != names_index or is_shared)
    ]


def _filter_symbols(
    elf: ElfFile, section: Section, header: Section, new_index: Int64Array
) -> tuple[NewSection, ByteArray]:
    """Return the symbol table `section` without the symbols that only relocations needed, and its extended indices.

    Those are section symbols, and symbols in non-allocated sections.
    """
    symbols = SymbolTable(elf, section)
    is_alloc = np.array([section.is_alloc for section in elf.sections])
    keep = np.flatnonzero(
        (symbols.type != c.STT_SECTION) & ((symbols.section <= 0) | is_alloc[symbols.section.clip(0)])
    )
    rows, old = symbols.rows[keep], symbols.section[keep]
    extension = store_section_indices(rows, np.where(old > 0, new_index[old.clip(0)], old))
    first_global = int(np.searchsorted(keep, section.info))
    return NewSection(header._replace(info=first_global), to_byte_array(rows)), to_byte_array(extension)
