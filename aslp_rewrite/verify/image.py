"""An ELF file as LIEF reads it. It shares no ELF code with the rewriter, so a bug there cannot hide itself."""

import io
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import lief
import numpy as np

from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.util.arrays import (
    AnyArray,
    BoolArray,
    ByteArray,
    Int64Array,
    find_floor_index,
    to_int64,
    view_unaligned,
)

_SectionType, _SegmentType = lief.ELF.Section.TYPE, lief.ELF.Segment.TYPE
SYMTAB, DYNSYM, NOBITS = _SectionType.SYMTAB.value, _SectionType.DYNSYM.value, _SectionType.NOBITS.value
REL, RELA, RELR = _SectionType.REL.value, _SectionType.RELA.value, _SectionType.RELR.value
LOAD, RELRO, STACK = _SegmentType.LOAD.value, _SegmentType.GNU_RELRO.value, _SegmentType.GNU_STACK.value
CREL = 0x40000014
NOTYPE, FUNC, SECTION, FILE, TLS, IFUNC = 0, 2, 3, 4, 6, 10
UNDEFINED, ABSOLUTE = 0, 0xFFF1

_MAX_ADDRESS, _ET_EXEC = 1 << 47, 2
# The offset of p_flags in a program header, by word size.
_FLAGS_OFFSETS = {4: 24, 8: 4}
# The word size, by EI_CLASS and e_machine.
_WORD_SIZES = {(1, 3): 4, (2, 62): 8}
_ALLOC, _EXECINSTR, _SHF_TLS = 0x2, 0x4, 0x400
_SYMBOLS = {
    4: [("name", "<u4"), ("value", "<u4"), ("size", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")],
    8: [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<i8"), ("size", "<i8")],
}


class SectionHeader(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def occupies_memory(self) -> bool:
        """Whether it is SHF_ALLOC, is not empty, and is not .tbss."""
        return bool(self.flags & _ALLOC and self.size and not (self.type == NOBITS and self.flags & _SHF_TLS))

    @property
    def is_code(self) -> bool:
        return self.occupies_memory and bool(self.flags & _EXECINSTR)


class ProgramHeader(NamedTuple):
    type: int
    flags: int
    address: int
    offset: int
    filesz: int
    memsz: int
    align: int
    physical: int

    @property
    def end(self) -> int:
        return self.address + self.memsz


class Symbols(NamedTuple):
    """The columns of .symtab or .dynsym. `rows` has the raw entries."""

    names: list[str]
    rows: AnyArray
    value: Int64Array
    size: Int64Array
    type: Int64Array
    has_address: BoolArray  # st_value is a virtual address of this file


class Image:
    """The headers of the ELF file `data`, and reads by virtual address. Raises AslpError if it is malformed."""

    def __init__(self, data: ByteArray) -> None:
        lief.logging.disable()
        config = lief.ELF.ParserConfig()
        config.parse_notes = config.parse_overlay = config.parse_relocations = config.parse_symbol_versions = False
        config.parse_dyn_symbols = config.parse_symtab_symbols = False
        self.data = data
        binary = lief.ELF.parse(io.BytesIO(data.data), config) if data[:4].tobytes() == b"\x7fELF" else None
        if binary is None:
            raise UnsupportedError("not an ELF file", "name a linked program or library")
        header = binary.header
        machine = int.from_bytes(data[18:20].tobytes(), "little")
        if (data[4], machine) not in _WORD_SIZES:
            raise UnsupportedError(
                f"EI_CLASS={data[4]} and e_machine={machine} name another architecture",
                "only i386 and x86-64 files can be verified",
            )
        self.word_size = _WORD_SIZES[data[4], machine]
        self.has_fixed_address = bool(data[16] == _ET_EXEC)
        self.entry = header.entrypoint
        self.headers_size = header.program_header_offset + header.numberof_segments * header.program_header_size
        # LIEF's enumerations have no value for what it does not know, so types and flags are read from the file.
        offset, stride, count = header.program_header_offset, header.program_header_size, len(binary.segments)
        types, flags = (
            self._read_column(offset + field, stride, count) for field in (0, _FLAGS_OFFSETS[self.word_size])
        )
        self.segments = [
            ProgramHeader(
                type_code,
                permissions,
                s.virtual_address,
                s.file_offset,
                s.physical_size,
                s.virtual_size,
                s.alignment,
                s.physical_address,
            )
            for type_code, permissions, s in zip(types, flags, binary.segments, strict=True)
        ]
        self.loads = [segment for segment in self.segments if segment.type == LOAD and segment.memsz]
        types = self._read_column(header.section_header_offset + 4, header.section_header_size, len(binary.sections))
        self.sections = [
            SectionHeader(
                str(s.name), type_code, s.flags, s.virtual_address, s.offset, s.size, s.link, s.information, s.alignment
            )
            for type_code, s in zip(types, binary.sections, strict=True)
        ]
        if not self.sections or len(self.sections) != header.numberof_sections:
            self.sections = list(_read_extended_sections(data))
        self.memory_sections = sorted(
            (section for section in self.sections if section.occupies_memory), key=lambda section: section.address
        )
        self.code_section_names = tuple(section.name for section in self.memory_sections if section.is_code)
        self._validate_headers()

    def _read_column(self, offset: int, stride: int, count: int) -> list[int]:
        """Return `count` 32-bit values, `stride` bytes apart, from the file offset `offset`."""
        fields = (self.data[offset + index * stride :][:4] for index in range(count))
        return [int.from_bytes(field.tobytes(), "little") for field in fields]

    def _validate_headers(self) -> None:
        hint = "name a complete, linked program or library"
        if not self.loads or not self.memory_sections:
            raise DamagedError(f"it has no {'SHF_ALLOC section' if self.loads else 'PT_LOAD segment'}", hint)
        if (file_end := max(load.offset + load.filesz for load in self.loads)) > len(self.data):
            raise DamagedError(
                f"a PT_LOAD ends at offset {file_end:#x}, but the file has {len(self.data):#x} bytes", hint
            )
        if self.entry >= _MAX_ADDRESS:
            raise DamagedError(f"e_entry={self.entry:#x} is not a user-space address", hint)
        for index, segment in enumerate(self.segments):
            if max(segment[2:]) >= _MAX_ADDRESS:
                raise DamagedError(f"program header {index} has a field of {max(segment[2:]):#x}", hint)
        for section in self.sections[1:]:
            stored_end = section.offset + section.size * (section.type != NOBITS)
            if max(section[3:]) >= _MAX_ADDRESS or (
                section.size and stored_end > len(self.data) and section.type != NOBITS
            ):
                raise DamagedError(
                    f"section {section.name} has sh_offset={section.offset:#x} and sh_size={section.size:#x}", hint
                )
            if section.type in (SYMTAB, DYNSYM, REL, RELA, CREL):
                indices = (section.link, section.info * (section.type not in (SYMTAB, DYNSYM)))
                if max(indices) >= len(self.sections):
                    raise DamagedError(
                        f"section {section.name} has sh_link={section.link} and sh_info={section.info}", hint
                    )

    def read_table(self, section: SectionHeader, entry_type: np.dtype[Any]) -> AnyArray:
        if section.size % entry_type.itemsize:
            raise DamagedError(
                f"section {section.name} has sh_size={section.size}, not a multiple of {entry_type.itemsize}"
            )
        return self.get_contents(section).view(entry_type)

    def find_section_indices(self, addresses: Int64Array) -> Int64Array:
        """Return the index in `memory_sections` of the last section that starts at or before each address."""
        return find_floor_index(to_int64([section.address for section in self.memory_sections]), addresses).clip(0)

    def read_memory(self, addresses: Int64Array) -> Int64Array:
        """Return the byte at each address as it is loaded: zero beyond a segment's file size."""
        file_end = to_int64([load.address + load.filesz for load in self.loads])[self.find_load_indices(addresses)]
        return self.read(addresses, "u1") * (addresses < file_end)

    def get_section_by_name(self, name: str) -> SectionHeader | None:
        return next((section for section in self.sections if section.name == name), None)

    def get_sections_by_type(self, *types: int) -> list[SectionHeader]:
        return [section for section in self.sections if section.type in types]

    def get_segment(self, segment_type: int) -> ProgramHeader | None:
        return next((segment for segment in self.segments if segment.type == segment_type), None)

    def get_contents(self, section: SectionHeader) -> ByteArray:
        return self.data[section.offset :][: section.size * (section.type != NOBITS)]

    def find_load_indices(self, addresses: Int64Array) -> Int64Array:
        """Return the index in `loads` of the last segment that starts at or before each of `addresses`."""
        return find_floor_index(to_int64([load.address for load in self.loads]), addresses).clip(0)

    def to_file_offsets(self, addresses: Int64Array) -> Int64Array:
        return (
            addresses + to_int64([load.offset - load.address for load in self.loads])[self.find_load_indices(addresses)]
        )

    def read(self, addresses: Int64Array, dtype: str) -> Int64Array:
        """Return the `dtype` value at each of `addresses`. An address outside the file reads its nearest end."""
        fields = view_unaligned(self.data, dtype)
        return to_int64(fields[self.to_file_offsets(addresses).clip(0, len(fields) - 1)])

    def read_words(self, addresses: Int64Array) -> Int64Array:
        return self.read(addresses, "<i8" if self.word_size == 8 else "<u4")

    def is_in_sections(self, addresses: Int64Array, prefixes: tuple[str, ...] = ("",)) -> BoolArray:
        """Return a mask of the `addresses` in a section of `memory_sections` whose name has one of `prefixes`."""
        sections = [section for section in self.memory_sections if section.name.startswith(prefixes)]
        row = find_floor_index(to_int64([section.address for section in sections]), addresses)
        mask: BoolArray = addresses < to_int64([*(section.end for section in sections), -(1 << 62)])[row]
        return mask

    def read_symbols(self, table: SectionHeader | None) -> Symbols:
        entry_type = np.dtype(_SYMBOLS[self.word_size])
        rows = self.read_table(table, entry_type) if table else np.zeros(0, entry_type)
        strings = self.get_contents(self.sections[table.link]).tobytes() if table else b""
        if table and len(rows) and rows["name"].max() > strings.rfind(0):
            raise DamagedError(f"{table.name} has st_name={rows['name'].max()}, past the end of its string table")
        names = [
            strings[offset : strings.index(0, offset)].decode(errors="surrogateescape")
            for offset in rows["name"].tolist()
        ]
        value, type_code, section_index = (
            to_int64(rows["value"]),
            to_int64(rows["info"] & 0xF),
            to_int64(rows["section"]),
        )
        non_alloc_indices = [
            index for index, section in enumerate(self.sections[:0xFF00]) if not section.flags & _ALLOC
        ]
        has_address = ~np.isin(section_index, [*non_alloc_indices, ABSOLUTE]) | (section_index == UNDEFINED) & (
            value != 0
        )
        return Symbols(
            names,
            rows,
            value,
            to_int64(rows["size"]) * (section_index != UNDEFINED),
            type_code,
            has_address & (type_code != TLS) & (type_code != FILE),
        )

    @cached_property
    def symtab(self) -> Symbols:
        return self.read_symbols(next(iter(self.get_sections_by_type(SYMTAB)), None))

    @cached_property
    def dynsym(self) -> Symbols:
        return self.read_symbols(next(iter(self.get_sections_by_type(DYNSYM)), None))


def _read_extended_sections(data: ByteArray) -> Iterator[SectionHeader]:
    """Yield the section headers through pyelftools, since LIEF does not read extended section numbering."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.enums import ENUM_SH_TYPE_AMD64, ENUM_SH_TYPE_BASE

    try:
        elf = ELFFile(io.BytesIO(data.data))
        types: dict[str, Any] = {**ENUM_SH_TYPE_BASE, **ENUM_SH_TYPE_AMD64}
        for section in elf.iter_sections():
            row = [section[f"sh_{field}"] for field in ("flags", "addr", "offset", "size", "link", "info", "addralign")]
            yield SectionHeader(section.name, types.get(section["sh_type"], section["sh_type"]), *row)
    except ELFError as error:
        raise DamagedError(f"its section table cannot be read ({error})") from error
