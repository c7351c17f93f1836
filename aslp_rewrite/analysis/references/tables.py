"""The tables of references that one pass of the analysis hands to the next."""

from dataclasses import dataclass

import numpy as np

from aslp_rewrite.model.rewrite_map import FixupBase, FixupKind
from aslp_rewrite.util.arrays import AnyArray, BoolArray, ByteArray, Columns, Int64Array, to_int64


@dataclass(frozen=True)
class RelocatedFields(Columns):
    """Fields that a static relocation locates, as their bytes describe them."""

    field_address: Int64Array
    kind: ByteArray  # a FixupKind
    base: ByteArray  # a FixupBase
    target_address: Int64Array  # the address that the field yields
    symbol: Int64Array  # the .symtab index, or -1 for the GOT's own address
    indirect_address: Int64Array  # of the PLT entry, GOT slot or copy that replaces the symbol, or -1
    is_branch: BoolArray
    has_unknown_base: BoolArray  # it is PC-relative and no operand, so `target_address` assumes the field as its base


@dataclass(frozen=True)
class ResolvedReferences(Columns):
    """Fields whose target is known."""

    field_address: Int64Array
    kind: ByteArray
    base: ByteArray
    target_atom: Int64Array  # an atom or an anchor
    target_address: Int64Array


@dataclass(frozen=True)
class TargetRange(Columns):
    """Each field points somewhere in [lowest, highest]."""

    lowest: Int64Array
    highest: Int64Array
    is_jump_table_entry: BoolArray


def make_references(
    field_address: Int64Array,
    kind: AnyArray | int,
    base: AnyArray | int,
    target_atom: Int64Array | int,
    target_address: Int64Array,
) -> ResolvedReferences:
    """Return a table of these columns, in which a scalar stands for a whole column."""

    def make_column(value: AnyArray | int, dtype: type) -> AnyArray:
        return np.broadcast_to(value, len(field_address)).astype(dtype)

    columns = make_column(kind, np.uint8), make_column(base, np.uint8), make_column(target_atom, np.int64)
    return ResolvedReferences(field_address, *columns, target_address)


NO_REFERENCES = make_references(to_int64(), 0, FixupBase.NONE, 0, to_int64())


def make_pointer_fields(
    word_size: int, addresses: Int64Array, targets: Int64Array, symbols: Int64Array
) -> RelocatedFields:
    """Return word-sized absolute fields at `addresses`, as if a relocation had named each of `symbols`."""
    count = len(addresses)
    kind, base = np.full(count, get_address_kind(word_size), np.uint8), np.full(count, FixupBase.NONE, np.uint8)
    never = np.zeros(count, bool)
    return RelocatedFields(addresses, kind, base, targets, symbols, np.full(count, -1), never, never)


def get_address_kind(word_size: int) -> FixupKind:
    return FixupKind.WORD64 if word_size == 8 else FixupKind.WRAPPING32


def get_displacement_kind(word_size: int) -> FixupKind:
    return FixupKind.SIGNED32 if word_size == 8 else FixupKind.WRAPPING32


def get_field_sizes(kinds: AnyArray) -> AnyArray:
    return np.where(kinds == FixupKind.WORD64, np.int8(8), np.int8(4))


def wrap_addresses(addresses: Int64Array, word_size: int) -> Int64Array:
    """i386 computes addresses modulo 2**32."""
    return addresses & 0xFFFFFFFF if word_size == 4 else addresses
