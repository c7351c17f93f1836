"""An ELF file's header, segments and sections, checked against the file's size."""

from bisect import bisect_right
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.formats import ELF32, ELF64
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.util.arrays import AnyArray, ByteArray, Int64Array, find_floor_index, to_int64, view_unaligned

MAX_SECTIONS = 4_000_000
MAX_ADDRESS = 1 << 47
MAX_ALIGNMENT = 1 << 30


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    filesz: int
    memsz: int
    align: int

    @property
    def end(self) -> int:
        return self.address + self.memsz


class Section(NamedTuple):
    name: str
    type: int
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    align: int = 1
    entsize: int = 0

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def is_alloc(self) -> bool:
        return bool(self.flags & c.SHF_ALLOC)

    @property
    def is_executable(self) -> bool:
        return bool(self.flags & c.SHF_EXECINSTR)

    @property
    def file_size(self) -> int:
        return 0 if self.type in (c.SHT_NOBITS, c.SHT_NULL) else self.size

    @property
    def is_tbss(self) -> bool:
        """.tbss has an address and a size, but occupies no address space: the next section overlaps it."""
        return self.type == c.SHT_NOBITS and bool(self.flags & c.SHF_TLS)

    @property
    def holds_relocations(self) -> bool:
        return self.type in (c.SHT_REL, c.SHT_RELA, c.SHT_CREL)


def read_string(table: bytes, offset: int) -> str:
    end = table.find(b"\0", min(offset, len(table)))
    if end < 0:
        raise DamagedError(f"the string at offset {offset:#x} does not end within its table of {len(table)} bytes")
    return table[offset:end].decode(errors="surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


class ElfFile:
    def __init__(self, data: ByteArray) -> None:
        self.data = data
        ident = data[:20].tobytes()
        if ident[:4] != b"\x7fELF":
            raise UnsupportedError("not an ELF file", "name a linked program or library")
        if len(ident) < 20:
            raise DamagedError(f"the ELF header is truncated to {len(ident)} bytes")
        self.machine = int.from_bytes(ident[18:20], "little")
        if (ident[4], ident[5], self.machine) not in ((1, 1, c.EM_386), (2, 1, c.EM_X86_64)):
            cause = (
                f"built for another architecture (EI_CLASS={ident[4]}, EI_DATA={ident[5]}, e_machine={self.machine})"
            )
            raise UnsupportedError(cause, "only i386 and x86-64 files can be permuted")
        self.format = ELF32 if self.machine == c.EM_386 else ELF64
        self.word_size = self.format.word_size
        self.header = self.read_records(0, 1, self.format.header, "the ELF header")[0]
        self.type = int(self.header["type"])
        self.segments = self._read_segments()
        self.loads = [segment for segment in self.segments if segment.type == c.PT_LOAD and segment.memsz]

    @property
    def headers_size(self) -> int:
        """The size of the ELF header and the program header table."""
        return self.format.header.itemsize + len(self.segments) * self.format.segment.itemsize

    def read_records(self, offset: int, count: int, dtype: np.dtype[np.void], description: str) -> AnyArray:
        end = offset + count * dtype.itemsize
        if end > len(self.data):
            raise self._make_truncation_error(description, end)
        return self.data[offset:end].view(dtype)

    def _make_truncation_error(self, description: str, end: int) -> DamagedError:
        sizes = f"it ends at offset {end:#x} of {len(self.data):#x}"
        return DamagedError(f"{description} lies past the end of the file, which may be truncated ({sizes})")

    def _read_segments(self) -> list[Segment]:
        count = int(self.header["phnum"])
        if count and self.header["phentsize"] != self.format.segment.itemsize:
            raise DamagedError(f"e_phentsize={self.header['phentsize']}, but must be {self.format.segment.itemsize}")
        rows = self.read_records(int(self.header["phoff"]), count, self.format.segment, "the program header table")
        segments = [Segment(*row) for row in rows[list(Segment._fields)].tolist()]
        for index, segment in enumerate(segments):
            if segment.type == c.PT_LOAD and (segment.align > MAX_ALIGNMENT or segment.align & (segment.align - 1)):
                raise DamagedError(f"program header {index} has the invalid p_align={segment.align:#x}")
            if self.type != c.ET_CORE and max(segment.end, segment.offset + segment.filesz) > MAX_ADDRESS:
                fields = f"p_vaddr={segment.address:#x}, p_memsz={segment.memsz:#x}, p_offset={segment.offset:#x}"
                raise DamagedError(f"program header {index} has {fields} and p_filesz={segment.filesz:#x}")
        return segments

    @cached_property
    def sections(self) -> list[Section]:
        offset = int(self.header["shoff"])
        if not offset:
            return []
        if self.header["shentsize"] != self.format.section.itemsize:
            raise DamagedError(f"e_shentsize={self.header['shentsize']}, but must be {self.format.section.itemsize}")
        count = int(self.header["shnum"] or self._section_zero["size"])
        rows = self.read_records(offset, count, self.format.section, "the section table")
        if count > MAX_SECTIONS:
            cause = f"e_shnum={count:,} is more than the limit of {MAX_SECTIONS:,} sections"
            raise UnsupportedError(cause, "link it without --unique")
        if self.names_index >= count:
            raise DamagedError(f"e_shstrndx={self.names_index}, but e_shnum={count}")
        table = rows[self.names_index]
        names = self.data[int(table["offset"]) :][: int(table["size"])].tobytes()
        sections = [Section(read_string(names, row[0]), *row[1:]) for row in rows.tolist()]
        for section in sections[1:]:
            self._validate_section(section, count)
        self._locate_gdb_index(sections)
        return [Section("", c.SHT_NULL, align=0), *sections[1:]]

    def _locate_gdb_index(self, sections: list[Section]) -> None:
        """mold 2 appends .gdb_index to the file, and with -q gives it an sh_offset that other sections overlap."""
        for index, section in enumerate(sections):
            if section.name == ".gdb_index" and not section.is_alloc:
                end = max(other.offset + other.file_size for other in sections if other is not section)
                if section.offset < end == len(self.data) - section.size:
                    sections[index] = section._replace(offset=end)
                return

    def _validate_section(self, section: Section, count: int) -> None:
        if section.link >= count:
            raise DamagedError(f"section {section.name} has sh_link={section.link}, but e_shnum={count}")
        if section.info >= count and (section.holds_relocations or section.flags & c.SHF_INFO_LINK):
            raise DamagedError(f"section {section.name} has sh_info={section.info}, but e_shnum={count}")
        if section.file_size and section.offset + section.size > len(self.data):
            raise self._make_truncation_error(f"section {section.name}", section.offset + section.size)
        if max(section.end, section.offset) > MAX_ADDRESS:
            fields = f"sh_addr={section.address:#x}, sh_offset={section.offset:#x} and sh_size={section.size:#x}"
            raise DamagedError(f"section {section.name} has {fields}, beyond {MAX_ADDRESS:#x}")
        if section.align > MAX_ALIGNMENT or section.align & (section.align - 1):
            raise DamagedError(f"section {section.name} has the invalid sh_addralign={section.align:#x}")

    @property
    def _section_zero(self) -> np.void:
        """Section header 0, which has the counts that overflow the ELF header's 16-bit fields."""
        row: np.void = self.read_records(int(self.header["shoff"]), 1, self.format.section, "the section table")[0]
        return row

    @property
    def names_index(self) -> int:
        index = int(self.header["shstrndx"])
        return int(self._section_zero["link"]) if index == c.SHN_XINDEX else index

    def get_section_by_name(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def get_section_by_type(self, section_type: int) -> Section | None:
        return next((section for section in self.sections if section.type == section_type), None)

    def get_segment(self, segment_type: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == segment_type), None)

    def get_contents(self, section: Section) -> ByteArray:
        return self.data[section.offset : section.offset + section.file_size]

    def read_table(self, section: Section, dtype: np.dtype[np.void] | str) -> AnyArray:
        if section.file_size % np.dtype(dtype).itemsize:
            cause = f"sh_size={section.size}, which is not a whole number of {np.dtype(dtype).itemsize}-byte entries"
            raise DamagedError(f"section {section.name} has {cause}")
        return self.get_contents(section).view(dtype)

    @cached_property
    def _biases(self) -> list[int]:
        return [load.offset - load.address for load in self.loads]

    def to_file_offsets(self, addresses: Int64Array) -> Int64Array:
        """Return the file offset of each of `addresses`, which lie in PT_LOAD segments."""
        if min(self._biases) == max(self._biases):
            return addresses + self._biases[0]
        return (
            addresses
            + to_int64(self._biases)[find_floor_index(to_int64([load.address for load in self.loads]), addresses)]
        )

    def read_bytes(self, address: int, size: int) -> ByteArray:
        offset = address + self._biases[bisect_right(self.loads, address, key=lambda load: load.address) - 1]
        return self.data[offset : offset + size]

    def read(self, addresses: Int64Array, dtype: str) -> Int64Array:
        """Return the field of type `dtype` at each of `addresses`."""
        return to_int64(view_unaligned(self.data, dtype)[self.to_file_offsets(addresses)])
