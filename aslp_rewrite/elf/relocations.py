"""REL, RELA and RELR tables."""

from dataclasses import dataclass

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.crel import decode_crel
from aslp_rewrite.elf.file import ElfFile, Section
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.util.arrays import AnyArray, BoolArray, Columns, Int64Array, mark_run_starts, to_int64

MAX_RELOCATIONS = 200_000_000


@dataclass(frozen=True)
class Relocations(Columns):
    field_address: Int64Array
    type: Int64Array
    symbol: Int64Array
    addend: Int64Array  # zero in a REL table, whose addends the link has overwritten


def read_relocations(elf: ElfFile, section: Section) -> Relocations:
    if section.type == c.SHT_CREL:
        offsets, symbols, types, addends = decode_crel(elf.get_contents(section), section.name)
        offsets = offsets & 0xFFFFFFFF if elf.word_size == 4 else offsets
        return Relocations(offsets, types & 0xFFFFFFFF, symbols & 0xFFFFFFFF, addends)
    has_addends = section.type == c.SHT_RELA
    rows = elf.read_table(section, elf.format.rela if has_addends else elf.format.rel)
    if len(rows) > MAX_RELOCATIONS:
        cause = f"{section.name} has {len(rows):,} entries, more than the limit of {MAX_RELOCATIONS:,} relocations"
        raise UnsupportedError(cause, "split it into libraries")
    type_bits = 32 if elf.word_size == 8 else 8
    info = to_int64(rows["info"])
    addend = to_int64(rows["addend"]) if has_addends else np.zeros(len(rows), np.int64)
    return Relocations(to_int64(rows["offset"]), info & ((1 << type_bits) - 1), info >> type_bits & 0xFFFFFFFF, addend)


def decode_relr(entries: AnyArray) -> Int64Array:
    """Return the addresses that `entries` relocate. An even entry is an address, an odd one a bitmap of later words."""
    word_size = entries.dtype.itemsize
    bitmap_bits = 8 * word_size - 1
    is_address = entries & 1 == 0
    if len(entries) and not is_address[0]:
        raise DamagedError(f"the RELR table starts with a bitmap, {int(entries[0]):#x}, instead of an address")
    position = np.arange(len(entries))
    address_row = np.maximum.accumulate(np.where(is_address, position, 0))
    bits = np.unpackbits(entries.copy().view(np.uint8), bitorder="little").reshape(len(entries), bitmap_bits + 1)
    bits[is_address] = 0
    bits[:, 0] = is_address
    row, bit = np.nonzero(bits)
    word_offset = np.where(is_address[row], 0, (row - address_row[row] - 1) * bitmap_bits + bit)
    return to_int64(to_int64(entries[address_row[row]]) + word_offset * word_size)


def encode_relr(field_addresses: Int64Array, word_size: int, restarts: BoolArray) -> AnyArray:
    """Return RELR entries for the sorted, even `field_addresses`, with an address entry wherever `restarts` is set."""
    bitmap_bits = 8 * word_size - 1
    step = np.diff(field_addresses, prepend=0)
    is_address = restarts | (step > bitmap_bits * word_size) | (step % word_size != 0)
    is_address[:1] = True
    address_row = np.maximum.accumulate(np.where(is_address, np.arange(len(field_addresses)), 0))
    bitmap, bit = np.divmod((field_addresses - field_addresses[address_row]) // word_size - 1, bitmap_bits)
    values = np.where(
        is_address, field_addresses.astype(np.uint64), np.uint64(2) << bit.astype(np.uint64) | np.uint64(1)
    )
    firsts = np.flatnonzero(is_address | mark_run_starts(bitmap))
    packed: AnyArray = np.bitwise_or.reduceat(values, firsts) if len(field_addresses) else values
    return packed.astype(f"<u{word_size}")
