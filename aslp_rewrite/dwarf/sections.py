"""The debug sections of a file, decompressed on demand and compressed again with the same method."""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import zstandard

from aslp_rewrite.dwarf.errors import add_record_context, make_unsupported_error
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.elf.file import ElfFile, Section
from aslp_rewrite.elf.sections import is_debug_info
from aslp_rewrite.elf.writer import NewSection, to_byte_array
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import ByteArray

_LEGACY_PREFIX, _LEGACY_HEADER = ".zdebug_", 12
_DWARF64 = 0xFFFFFFFF
_PADDING = re.compile(rb"\0*")
# All sections together may decompress to this many times the file's size, plus the allowance.
_MAX_EXPANSION, _EXPANSION_ALLOWANCE = 100, 1 << 20


class Contribution(NamedTuple):
    """One of the length-prefixed blocks that most debug sections are made of."""

    offset: int
    body_offset: int
    end: int
    offset_size: int


def iter_contributions(data: bytes, section: str, min_length: int = 1) -> Iterator[Contribution]:
    cursor = Cursor(data)
    while cursor.position + 4 <= len(data):
        offset, length, offset_size = cursor.position, cursor.read_uint(4), 4
        if not length:
            padding = _PADDING.match(data, offset)
            assert padding is not None
            cursor.position = offset + (padding.end() - offset) // 4 * 4
            continue
        if length == _DWARF64:
            with add_record_context(section, offset):
                length, offset_size = cursor.read_uint(8), 8
        body = cursor.position
        if not min_length <= length <= len(data) - body:
            raise DamagedError(
                f"{section}+{offset:#x}: unit_length={length} is outside {min_length}..{len(data) - body}"
            )
        cursor.position += length
        yield Contribution(offset, body, cursor.position, offset_size)


class DebugSections:
    def __init__(self, elf: ElfFile) -> None:
        self.elf, self.word_size = elf, elf.word_size
        present = [section for section in elf.sections if is_debug_info(section) and section.file_size]
        self.headers = {section.name.replace(_LEGACY_PREFIX, ".debug_"): section for section in present}
        if len(self.headers) != len(present):
            raise make_unsupported_error("a debug section that occurs twice")
        self._unpacked: dict[str, bytes] = {}
        self._remaining_size = _MAX_EXPANSION * len(elf.data) + _EXPANSION_ALLOWANCE

    def __getitem__(self, name: str) -> bytes:
        """Return the decompressed section `name`, which is empty if the file has no such section."""
        if name not in self._unpacked:
            self._unpacked[name] = self._unpack(self.headers[name]) if name in self.headers else b""
        return self._unpacked[name]

    def copy(self, name: str) -> ByteArray:
        return np.frombuffer(self[name], np.uint8).copy()

    def _unpack(self, section: Section) -> bytes:
        data = self.elf.get_contents(section)
        if section.name.startswith(_LEGACY_PREFIX):
            method, size, packed = (
                c.ELFCOMPRESS_ZLIB,
                int.from_bytes(data[4:_LEGACY_HEADER].tobytes()),
                data[_LEGACY_HEADER:],
            )
        elif section.flags & c.SHF_COMPRESSED:
            header = self._read_compression_header(section)
            method, size, packed = int(header["type"][0]), int(header["size"][0]), data[header.nbytes :]
        else:
            return data.tobytes()
        if method not in (c.ELFCOMPRESS_ZLIB, c.ELFCOMPRESS_ZSTD):
            raise make_unsupported_error(f"ch_type={method} of {section.name}")
        if size > self._remaining_size:
            raise make_unsupported_error(
                f"ch_size={size:,} of {section.name}, above the limit of {self._remaining_size:,},"
            )
        self._remaining_size -= size
        try:
            if method == c.ELFCOMPRESS_ZLIB:
                unpacked = zlib.decompressobj().decompress(packed.data, size + 1)
            else:
                unpacked = (
                    zstandard.ZstdDecompressor().stream_reader(packed.data, read_across_frames=True).read(size + 1)
                )
        except (zlib.error, zstandard.ZstdError) as error:
            raise DamagedError(f"{section.name} cannot be decompressed ({error})") from error
        if len(unpacked) != size:
            raise DamagedError(f"{section.name} does not decompress to its ch_size={size}")
        return unpacked

    def _read_compression_header(self, section: Section) -> np.ndarray[tuple[int], np.dtype[np.void]]:
        if section.size < self.elf.format.compression.itemsize:
            raise DamagedError(f"{section.name} has sh_size={section.size}, too small for a compression header")
        return self.elf.read_records(section.offset, 1, self.elf.format.compression, section.name).copy()

    def get_unchanged(self, name: str) -> NewSection:
        return NewSection(self.headers[name], self.elf.get_contents(self.headers[name]))

    def pack(self, name: str, data: ByteArray) -> NewSection:
        section = self.headers.get(name, Section(name, c.SHT_PROGBITS))._replace(name=name)
        if not section.flags & c.SHF_COMPRESSED:
            return NewSection(section, data)
        header = self._read_compression_header(section)
        header["size"] = len(data)
        is_zlib = header["type"][0] == c.ELFCOMPRESS_ZLIB
        packed = zlib.compress(data.data, 1) if is_zlib else zstandard.ZstdCompressor().compress(data.data)
        return NewSection(section, to_byte_array(header.tobytes() + packed))
