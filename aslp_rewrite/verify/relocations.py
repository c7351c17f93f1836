"""Reads the original's static and dynamic relocations, and the addresses that other checks derive from them."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import BoolArray, Int64Array, is_in_sorted, sort_unique, to_int64
from aslp_rewrite.verify.disassembly import Disassembly
from aslp_rewrite.verify.image import CREL, REL, RELA, SECTION, Image, SectionHeader

GOT_NAMES = (".got",)
SHUFFLED_DATA_NAMES = (".data", ".bss", ".rodata")
_PC32 = 2


class RelocationTypes(NamedTuple):
    """Relocation type numbers by formula, taken from the psABIs independently of the rewriter's tables."""

    absolute: tuple[int, ...]
    pc_relative: tuple[int, ...]
    got_relative: tuple[int, ...]
    relaxable: tuple[int, ...]  # the linker may have given the field any base
    got_address: tuple[int, ...]
    thread_local: tuple[int, ...]
    wide: tuple[int, ...]  # the field has 8 bytes
    relative: int
    irelative: int


RELOCATION_TYPES = {
    8: RelocationTypes(
        absolute=(1, 10, 11),
        pc_relative=(2, 4, 24, 26, 28, 29),
        got_relative=(3, 25, 27, 30, 31),
        relaxable=(9, 41, 42, 43, 46, 49),
        got_address=(26, 29),
        thread_local=(19, 20, 22, 34, 44, 45, 47, 48, 50, 51),
        wide=(1, 24, 25, 27, 28, 29, 30, 31),
        relative=8,
        irelative=37,
    ),
    4: RelocationTypes(
        absolute=(1,),
        pc_relative=(2, 4, 10),
        got_relative=(9,),
        relaxable=(3, 43),
        got_address=(10,),
        thread_local=(15, 16, 18, 19, 33, 39),
        wide=(),
        relative=8,
        irelative=42,
    ),
}


class StaticEntries(NamedTuple):
    field_address: Int64Array
    type: Int64Array
    symbol: Int64Array


class DynamicEntries(NamedTuple):
    entry: Int64Array  # the address of the relocation entry itself
    field_address: Int64Array
    type: Int64Array
    symbol: Int64Array


def _read_entries(image: Image, table: SectionHeader) -> tuple[Int64Array, Int64Array, Int64Array, Int64Array]:
    """Return the address, r_offset, type and symbol index of each entry of `table`."""
    word_size = image.word_size
    if table.type == CREL:
        rows = to_int64(_decode_crel(image.get_contents(table).tobytes(), word_size))
        offsets, symbols, types = rows.reshape(-1, 3).T
        return offsets * 0, offsets, types, symbols
    column_count = 3 if table.type == RELA else 2
    entries = image.read_table(table, np.dtype(f"V{column_count * word_size}"))
    rows = to_int64(entries.view("<i8" if word_size == 8 else "<u4").reshape(-1, column_count))
    symbols, types = np.divmod(rows[:, 1], 1 << (32 if word_size == 8 else 8))
    return table.address + column_count * word_size * np.arange(len(rows)), rows[:, 0], types, symbols


def _decode_crel(data: bytes, word_size: int) -> list[tuple[int, int, int]]:
    """Return the r_offset, symbol index and type of each entry of an SHT_CREL section."""
    stream = iter(data)

    def read_number(is_signed: bool) -> int:
        value = 0
        for bit_count, byte in zip(range(7, 77, 7), stream, strict=False):
            value |= (byte & 0x7F) << bit_count - 7
            if byte < 0x80:
                return value - (1 << bit_count) * (is_signed and byte >= 0x40)
        raise DamagedError("an SHT_CREL section has a LEB128 number that does not end")

    header, rows, offset, fields = read_number(False), [], 0, [0, 0, 0]
    flag_count = 3 if header & 4 else 2
    for _ in range(header >> 3):
        delta = read_number(False)
        offset += delta >> flag_count
        for bit in range(flag_count):
            fields[bit] += read_number(True) if delta >> bit & 1 else 0
        rows.append(
            ((offset << (header & 3)) % (1 << min(8 * word_size, 62)), fields[0] % (1 << 32), fields[1] % (1 << 32))
        )
    return rows


def read_dynamic_relocations(image: Image) -> DynamicEntries:
    """Return the entries of the loaded REL and RELA tables, without R_*_NONE."""
    tables = [_read_entries(image, table) for table in image.get_sections_by_type(REL, RELA) if table.occupies_memory]
    rows = DynamicEntries(*np.concatenate([np.zeros((4, 0), np.int64), *map(to_int64, tables)], axis=1))
    _validate_symbols(rows.symbol, image.dynsym.names, ".dynsym")
    return DynamicEntries(*(column[rows.type != 0] for column in rows))


def _validate_symbols(indices: Int64Array, names: list[str], table_name: str) -> None:
    for index in indices[(indices < 0) | (indices >= max(len(names), 1))][:1]:
        raise DamagedError(f"a relocation names symbol {index}, but {table_name} has {len(names)} entries")


def read_static_relocations(image: Image, dynamic: DynamicEntries, disassembly: Disassembly) -> StaticEntries:
    """Return the static relocations, sorted by address, whose fields hold an address that the loader keeps."""
    types = RELOCATION_TYPES[image.word_size]
    tables = [
        table
        for table in image.get_sections_by_type(REL, RELA, CREL)
        if not table.occupies_memory and image.sections[table.info].occupies_memory
    ]
    columns = [
        to_int64(_read_entries(image, table)[1:])
        for table in tables
        if image.sections[table.info].name not in (".eh_frame", ".sframe")
    ]
    field_address, relocation_type, symbol = np.concatenate([np.zeros((3, 0), np.int64), *columns], axis=1)
    is_address_field = np.isin(
        relocation_type,
        [*types.absolute, *types.pc_relative, *types.got_relative, *types.relaxable, *types.thread_local],
    )
    _validate_symbols(symbol, image.symtab.names, ".symtab")
    if image.word_size == 8:
        # Decoding finds a thread-local operand, unless an invalid byte precedes it.
        is_address_field &= ~np.isin(relocation_type, types.thread_local) | disassembly.is_undecoded(
            field_address
        ) & is_after_rip_modrm(image, field_address)
    is_address_field &= bool(image.symtab.names)
    rows = np.flatnonzero(is_address_field & ~is_in_sorted(field_address, find_loader_written_fields(image, dynamic)))
    rows = rows[np.argsort(field_address[rows], kind="stable")]
    return StaticEntries(field_address[rows], relocation_type[rows], symbol[rows])


def is_after_rip_modrm(image: Image, addresses: Int64Array) -> BoolArray:
    mask: BoolArray = image.read(addresses - 1, "u1") & 0xC7 == 0x05
    return mask


def find_loader_written_fields(image: Image, dynamic: DynamicEntries) -> Int64Array:
    """Return the sorted r_offset of each dynamic relocation other than R_*_RELATIVE."""
    return sort_unique(dynamic.field_address[dynamic.type != RELOCATION_TYPES[image.word_size].relative])


def find_relocated_fields(image: Image, static: StaticEntries, dynamic: DynamicEntries) -> Int64Array:
    """Return the sorted addresses of the fields whose value a relocation's symbol determines."""
    return sort_unique(np.append(static.field_address, find_loader_written_fields(image, dynamic)))


def align_with_operands(image: Image, static: StaticEntries, disassembly: Disassembly) -> StaticEntries:
    """Return `static` corrected for linker relaxation, using the operands in `disassembly`.

    A relaxed jump's field may start one byte before its r_offset, and a call to __tls_get_addr may have been removed.
    """
    operands = sort_unique(disassembly.operands.field_address[disassembly.operands.width == 4])
    relaxable = np.isin(static.type, RELOCATION_TYPES[image.word_size].relaxable) & ~is_in_sorted(
        static.field_address, operands
    )
    field_address = static.field_address - (relaxable & is_in_sorted(static.field_address - 1, operands))
    resolvers = to_int64(
        [row for row, name in enumerate(image.symtab.names) if name.lstrip("_").startswith("tls_get_addr")]
    )
    branches = sort_unique(disassembly.operands.field_address[disassembly.operands.is_branch])
    is_removed = (
        is_in_sorted(static.symbol, resolvers)
        & ~is_in_sorted(field_address, branches)
        & np.isin(static.type, (2, 4, *RELOCATION_TYPES[image.word_size].relaxable))
    )
    is_removed |= (
        is_in_sorted(static.symbol, resolvers) & (static.type == 31) & (image.read(field_address - 2, "<u2") != 0xB848)
    )
    is_removed &= (image.word_size == 8) | (image.read(field_address - 2, "u1") != 0xFF)
    # On i386 a removed call follows a TLS relocation. Any other field only takes the function's address.
    is_removed &= (image.word_size == 8) | np.roll(np.isin(static.type, RELOCATION_TYPES[4].thread_local), 1)
    return StaticEntries(field_address[~is_removed], static.type[~is_removed], static.symbol[~is_removed])


def find_got_base(image: Image, static: StaticEntries) -> int:
    """Return the address that GOT-relative fields count from.

    For i386 it is the start of .got.plt or of .got, whichever the R_386_GOTPC fields in `static` yield.
    """
    starts = [section.address for name in (".got.plt", ".got") if (section := image.get_section_by_name(name))] or [0]
    got_pc_fields = static.field_address[np.isin(static.type, RELOCATION_TYPES[image.word_size].got_address)]
    if image.word_size == 8 or not len(got_pc_fields):
        symbols = image.symtab
        return next(
            (int(symbols.value[row]) for row, name in enumerate(symbols.names) if name == "_GLOBAL_OFFSET_TABLE_"),
            starts[0],
        )
    bases = got_pc_fields + image.read(got_pc_fields, "<i4")
    return min(starts, key=lambda start: int(np.median(np.abs(bases - start - 2))))


def find_table_entries(image: Image, static: StaticEntries) -> Int64Array:
    """Return the addresses of the x86-64 PC-relative fields in data that name a section of code."""
    code_sections = image.code_section_names
    rows = np.flatnonzero(
        (static.type == _PC32) & (image.symtab.type[static.symbol] == SECTION) & (image.word_size == 8)
    )
    rows = rows[image.is_in_sections(image.symtab.value[static.symbol[rows]], code_sections)]
    return sort_unique(static.field_address[rows[~image.is_in_sections(static.field_address[rows], code_sections)]])


def find_patchable_entries(image: Image, static: StaticEntries, dynamic: DynamicEntries) -> Int64Array:
    """Return the addresses that __patchable_function_entries lists."""
    names = ("__patchable_function_entries",)
    fields = np.append(
        static.field_address[image.is_in_sections(static.field_address, names)],
        dynamic.entry[image.is_in_sections(dynamic.field_address, names)] + 16,
    )
    addresses = image.read_words(fields if image.word_size == 8 else fields[image.is_in_sections(fields, names)])
    return sort_unique(addresses[addresses != 0])
