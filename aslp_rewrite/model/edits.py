"""Instruction edits: bytes that every permuted file has in place of the linker's.

An edit consists of patches, each of which overwrites a range of one unit. A patch may extend past the end of its unit,
which then grows. The prepared file has no edits, and restore data saves the bytes that they overwrite, so every edit
is reversible. A patch must not overlap the field of a fixup.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aslp_rewrite.util.arrays import ByteArray, Columns, Int64Array, to_int64


@dataclass(frozen=True)
class Patches(Columns):
    edit: Int64Array  # the index of the edit that the patch belongs to, ascending
    unit: Int64Array
    address: Int64Array
    size: Int64Array
    contents_offset: Int64Array  # into InstructionEdits.contents. Patches may share bytes

    @property
    def end(self) -> Int64Array:
        return self.address + self.size


@dataclass(frozen=True)
class PatchReferences(Columns):
    """Signed 32-bit displacements inside patches, each relative to the end of its own field."""

    patch: Int64Array
    field_address: Int64Array
    target_address: Int64Array
    target: Int64Array  # the unit or anchor that `target_address` moves with


class InstructionEdits(NamedTuple):
    """All edits of one file, in the linker's addresses."""

    patches: Patches
    references: PatchReferences
    contents: ByteArray


NO_EDITS = InstructionEdits(
    Patches(to_int64(), to_int64(), to_int64(), to_int64(), to_int64()),
    PatchReferences(to_int64(), to_int64(), to_int64(), to_int64()),
    np.zeros(0, np.uint8),
)
