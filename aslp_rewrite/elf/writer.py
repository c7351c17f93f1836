"""Assembles a file: the segments, then the non-allocated sections, the section names and the section table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile, Section, Segment, encode_text
from aslp_rewrite.util.arrays import ByteArray, Int64Array, align_up, copy_bytes

_MAX_FILE_ALIGNMENT = 64


class NewSection(NamedTuple):
    """A non-allocated section that has no file offset yet."""

    header: Section
    contents: ByteArray


def to_byte_array(data: bytes | np.ndarray[tuple[int, ...], np.dtype[np.generic]]) -> ByteArray:
    return np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data.reshape(-1).view(np.uint8)


def renumber_links(section: Section, new_index: Int64Array) -> Section:
    """Return `section` with sh_link and sh_info mapped through `new_index`, which is 0 for a removed section."""
    link = int(new_index[section.link])
    is_info_an_index = section.holds_relocations or section.flags & c.SHF_INFO_LINK
    info = int(new_index[section.info]) if is_info_an_index else section.info
    cleared_flags = (0 if link else c.SHF_LINK_ORDER) | (0 if info else c.SHF_INFO_LINK)
    return section._replace(link=link, info=info, flags=section.flags & ~(cleared_flags | c.SHF_GROUP))


def assemble_file(
    template: ElfFile, loaded_size: int, allocated: Sequence[Section], non_alloc: Sequence[NewSection]
) -> ByteArray:
    """Return a file with the ELF header of `template`, and the sections `allocated`, `non_alloc` and .shstrtab.

    The first `loaded_size` bytes are left for the caller to fill, before it calls `write_headers`.
    """
    names, name_offsets = _build_name_table([*allocated, *(other.header for other in non_alloc)])
    sections, position, contents_by_offset = [Section("", c.SHT_NULL, align=0), *allocated], loaded_size, []
    for header, contents in [*non_alloc, NewSection(Section(".shstrtab", c.SHT_STRTAB), names)]:
        position = align_up(position, min(max(header.align, 1), _MAX_FILE_ALIGNMENT))
        size = header.size if header.type == c.SHT_NOBITS else len(contents)
        sections.append(header._replace(offset=position, size=size))
        contents_by_offset.append((position, contents))
        position += len(contents)
    table = np.array([(name_offsets[section.name], *section[1:]) for section in sections], template.format.section)
    table_offset = align_up(position, template.word_size)
    data = np.zeros(table_offset + table.nbytes, np.uint8)
    header_row = data[: template.format.header.itemsize].view(template.format.header)
    header_row[0] = template.header
    header_row["shoff"] = table_offset
    count = len(sections)
    if count < c.SHN_LORESERVE:
        header_row["shnum"], header_row["shstrndx"] = count, count - 1
    else:
        header_row["shnum"], header_row["shstrndx"] = 0, c.SHN_XINDEX
        table["size"][0], table["link"][0] = count, count - 1
    for offset, contents in [*contents_by_offset, (table_offset, to_byte_array(table))]:
        copy_bytes(data[offset : offset + len(contents)], contents)
    return data


def write_headers(template: ElfFile, data: ByteArray, segments: Sequence[Segment], entry: int) -> None:
    header = data[: template.format.header.itemsize].view(template.format.header)
    header["entry"], header["phnum"] = entry, len(segments)
    rows = data[int(header["phoff"][0]) :][: len(segments) * template.format.segment.itemsize].view(
        template.format.segment
    )
    for field in Segment._fields:
        rows[field] = [getattr(segment, field) for segment in segments]
    rows["physical"] = rows["address"]


def _build_name_table(sections: Sequence[Section]) -> tuple[ByteArray, dict[str, int]]:
    table, offsets = bytearray(), {}
    for name in ["", *(section.name for section in sections), ".shstrtab"]:
        if name not in offsets:
            offsets[name] = len(table)
            table += encode_text(name) + b"\0"
    return to_byte_array(bytes(table)), offsets
