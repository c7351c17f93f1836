""".eh_frame and .eh_frame_hdr, as the Linux Standard Base describes them.

They are parsed, because no linker's relocations for them can be trusted.
"""

import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aslp_rewrite.elf.cursor import Cursor
from aslp_rewrite.elf.file import ElfFile, Section
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.util.arrays import AnyArray, BoolArray, Columns, Int64Array, is_in_sorted, to_int64

_OMIT, _PCREL, _INDIRECT = 0xFF, 0x10, 0x80
_PCREL_SDATA4, _UDATA4, _DATAREL_SDATA4 = 0x1B, 0x03, 0x3B
_FORMATS = {0x03: "<u4", 0x04: "<i8", 0x0B: "<i4", 0x0C: "<i8"}
_SEARCH_TABLE_OFFSET = 12
FDE_START_OFFSET = 8


@dataclass(frozen=True)
class Pointers(Columns):
    field_address: Int64Array
    target: Int64Array
    width: Int64Array
    is_pc_relative: BoolArray


@dataclass(frozen=True)
class Fdes(Columns):
    """Frame description entries, in section order."""

    cie: Int64Array
    start: Int64Array
    end: Int64Array
    start_field: Int64Array
    width: Int64Array
    is_pc_relative: BoolArray
    cfi_address: Int64Array  # address of the call frame instructions
    cfi_end: Int64Array

    @property
    def start_pointers(self) -> Pointers:
        return Pointers(self.start_field, self.start, self.width, self.is_pc_relative)


class Frames(NamedTuple):
    fdes: Fdes
    handlers: Pointers  # personality routines and language-specific data


class _Cie(NamedTuple):
    is_augmented: bool
    start_encoding: int
    lsda_encoding: int
    personality: Pointers


_NO_POINTERS = Pointers(to_int64(), to_int64(), to_int64(), np.zeros(0, bool))
_NO_FDES = Fdes(to_int64(), to_int64(), to_int64(), to_int64(), to_int64(), np.zeros(0, bool), to_int64(), to_int64())


def read_frames(elf: ElfFile) -> Frames:
    section = elf.get_section_by_name(".eh_frame")
    if section is None or not section.file_size:
        return Frames(_NO_FDES, _NO_POINTERS)
    data = elf.get_contents(section).tobytes()
    records = _find_record_offsets(data) + section.address
    cie_pointers = elf.read(records + 4, "<u4")
    cies, fdes = records[cie_pointers == 0], records[cie_pointers != 0]
    cie_of_fde = fdes + 4 - cie_pointers[cie_pointers != 0]
    for address in fdes[~is_in_sorted(cie_of_fde, cies)][:1]:
        raise DamagedError(f"the CIE pointer of the FDE at {address:#x} points to no CIE")
    order = np.argsort(cie_of_fde, kind="stable")
    groups = np.split(fdes[order], np.searchsorted(cie_of_fde[order], cies[1:]))
    tables, handlers = [_NO_FDES], [_NO_POINTERS]
    for address, group in zip(cies.tolist(), groups, strict=False):
        cie = _read_cie(elf, section, Cursor(data, address - section.address + 8))
        table, lsdas = _read_fdes(elf, cie, address, group)
        tables.append(table)
        handlers += [cie.personality, lsdas]
    joined = Fdes.join(tables)
    return Frames(joined[np.argsort(joined.start_field)], Pointers.join(handlers))


def _find_record_offsets(data: bytes) -> Int64Array:
    offsets = []
    offset, last, unpack_length = 0, len(data) - 4, struct.Struct("<I").unpack_from
    while offset <= last:
        (length,) = unpack_length(data, offset)
        if length:
            offsets.append(offset)
        offset += length + 4
    if offset > len(data):
        raise DamagedError(f"the .eh_frame record at offset {offsets[-1]:#x} runs past sh_size={len(data):#x}")
    return to_int64(offsets)


def _get_pointer_dtype(elf: ElfFile, encoding: int) -> str:
    dtype = _FORMATS.get(encoding & 0x0F) if encoding & 0x0F else f"<i{elf.word_size}"
    if dtype is None or encoding & ~(0x0F | _PCREL | _INDIRECT):
        raise _make_unsupported_error(f"pointer encoding {encoding:#x}")
    return dtype


def _read_pointers(elf: ElfFile, field_addresses: Int64Array, encoding: int) -> Pointers:
    """Return the pointers with `encoding` at `field_addresses`. A stored zero is a null pointer, with the target 0."""
    dtype, is_pc_relative = _get_pointer_dtype(elf, encoding), bool(encoding & _PCREL)
    stored = elf.read(field_addresses, dtype)
    target = np.where(stored == 0, 0, stored + field_addresses * is_pc_relative)
    if elf.word_size == 4:
        target &= 0xFFFFFFFF
    return Pointers(
        field_addresses,
        target,
        np.full(len(field_addresses), int(dtype[-1])),
        np.full(len(field_addresses), is_pc_relative),
    )


def _read_cie(elf: ElfFile, section: Section, cursor: Cursor) -> _Cie:
    version, augmentation = cursor.read_byte(), cursor.read_string().decode("latin-1")
    if version not in (1, 3) or augmentation[:1] not in ("", "z") or set(augmentation[1:]) - set("PLRS"):
        raise _make_unsupported_error(f"CIE version {version} with augmentation '{augmentation}'")
    for _ in ("code alignment", "data alignment", "return address register"):
        cursor.read_uleb()
    start_encoding, lsda_encoding, personality = 0, _OMIT, _NO_POINTERS
    for letter in augmentation:
        if letter == "z":
            cursor.read_uleb()
        elif letter == "R":
            start_encoding = cursor.read_byte()
        elif letter == "L":
            lsda_encoding = cursor.read_byte()
        elif letter == "P":
            encoding = cursor.read_byte()
            personality = _read_pointers(elf, to_int64([section.address + cursor.position]), encoding)
            cursor.read_bytes(int(personality.width[0]))
    return _Cie(bool(augmentation), start_encoding, lsda_encoding, personality)


def _read_fdes(elf: ElfFile, cie: _Cie, cie_address: int, records: Int64Array) -> tuple[Fdes, Pointers]:
    starts = _read_pointers(elf, records + FDE_START_OFFSET, cie.start_encoding)
    size = elf.read(starts.field_address + starts.width, _get_pointer_dtype(elf, cie.start_encoding))
    cfi_address, lsdas = starts.field_address + 2 * starts.width, _NO_POINTERS
    if cie.is_augmented:
        augmentation_size = elf.read(cfi_address, "u1")
        if (augmentation_size >= 0x80).any():
            raise _make_unsupported_error("augmentation data of over 127 bytes")
        if cie.lsda_encoding != _OMIT:
            lsdas = _read_pointers(elf, cfi_address[augmentation_size > 0] + 1, cie.lsda_encoding)
        cfi_address = cfi_address + 1 + augmentation_size
    end = records + 4 + elf.read(records, "<u4")
    for address in records[(cfi_address > end) | (size < 0)][:1]:
        raise DamagedError(f"the FDE at {address:#x} is truncated, or has a negative pc_range")
    cies = np.full(len(records), cie_address)
    table = Fdes(
        cies,
        starts.target,
        starts.target + size,
        starts.field_address,
        starts.width,
        starts.is_pc_relative,
        cfi_address,
        end,
    )
    return table, lsdas


def read_search_table(elf: ElfFile) -> AnyArray:
    """Return the sorted (function, FDE) pairs of .eh_frame_hdr, relative to its start, as a view of the file."""
    section = elf.get_section_by_name(".eh_frame_hdr")
    data = elf.get_contents(section) if section else elf.data[:0]
    encodings = tuple(data[:4].tolist())
    if encodings in ((), (1, _PCREL_SDATA4, _OMIT, _OMIT)):
        return np.zeros((0, 2), "<i4")
    if encodings != (1, _PCREL_SDATA4, _UDATA4, _DATAREL_SDATA4):
        raise _make_unsupported_error(f"the .eh_frame_hdr version and encodings {bytes(encodings).hex(' ')}")
    count = int.from_bytes(data[8:_SEARCH_TABLE_OFFSET].tobytes(), "little")
    if _SEARCH_TABLE_OFFSET + 8 * count > len(data):
        raise DamagedError(f".eh_frame_hdr has fde_count={count}, too many for sh_size={len(data)}")
    return data[_SEARCH_TABLE_OFFSET:][: 8 * count].view("<i4").reshape(count, 2)


def _make_unsupported_error(feature: str) -> UnsupportedError:
    return UnsupportedError(f"its unwind tables use {feature}, which is not supported", "build it with gcc or clang")
