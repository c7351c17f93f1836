"""Checks .eh_frame and .eh_frame_hdr, with a parser that is independent of the rewriter's."""

from typing import NamedTuple

import numpy as np

from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import Int64Array, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import Image

_OMIT, _PCREL, _THUNK_SIZE = 0xFF, 0x10, 5


class UnwindTable(NamedTuple):
    records: Int64Array  # rows of address, end, and the start and end of the function
    pointers: Int64Array  # rows of field address, width, target, and whether it is relative
    size_fields: Int64Array  # the address of each FDE's pc_range


class _EhFrameReader:
    def __init__(self, image: Image, data: bytes, address: int) -> None:
        self.word_size, self.data, self.address, self.position = image.word_size, data, address, 0
        self.pointers: list[tuple[int, int, int, bool]] = []

    def read_integer(self, width: int, signed: bool = False) -> int:
        self.position += width
        return int.from_bytes(self.data[self.position - width : self.position], "little", signed=signed)

    def skip_leb128(self) -> None:
        while self.read_integer(1) & 0x80:
            pass

    def get_pointer_width(self, encoding: int) -> int:
        return {3: 4, 4: 8}.get(encoding & 7, self.word_size)

    def read_pointer(self, encoding: int) -> int:
        """Read a pointer in the DW_EH_PE `encoding`, append it to `pointers`, and return its target."""
        field_address, relative = self.address + self.position, bool(encoding & _PCREL)
        value = self.read_integer(self.get_pointer_width(encoding), relative)
        target = (value + field_address * relative) % (1 << min(8 * self.word_size, 62)) if value else 0
        if value:
            self.pointers.append((field_address, self.get_pointer_width(encoding), target, relative))
        return target

    def read_cie(self) -> dict[str, int]:
        """Read a CIE from its version field, and return the encoding for each augmentation letter."""
        end = self.data.find(0, self.position + 1)
        if end < 0:
            raise DamagedError(f"the CIE at {self.address + self.position:#x} has no augmentation string")
        augmentation, self.position = self.data[self.position + 1 : end].decode("latin-1"), end + 1
        for _ in range(3 + augmentation.startswith("z")):
            self.skip_leb128()
        encodings = {}
        for letter in augmentation:
            encodings[letter] = self.read_integer(1) if letter in "PLR" else 0
            if letter == "P":
                self.read_pointer(encodings[letter])
        return encodings


def read_frames(image: Image) -> UnwindTable:
    section = image.get_section_by_name(".eh_frame")
    reader = _EhFrameReader(
        image, image.get_contents(section).tobytes() if section else b"", section.address if section else 0
    )
    cies: dict[int, dict[str, int]] = {}
    records, size_fields = [], []
    while reader.position + 4 <= len(reader.data):
        first = reader.position
        length = reader.read_integer(4)
        if length and (cie_pointer := reader.read_integer(4)):
            cie = cies.get(first + 4 - cie_pointer)
            if cie is None:
                raise DamagedError(
                    f"the FDE at {reader.address + first:#x} has CIE_pointer={cie_pointer:#x}, which is no CIE"
                )
            start = reader.read_pointer(cie.get("R", 0))
            size_fields.append(reader.address + reader.position)
            size = reader.read_integer(reader.get_pointer_width(cie.get("R", 0))) % (1 << 62)
            if cie.get("L", _OMIT) != _OMIT and reader.read_integer(1):
                reader.read_pointer(cie["L"])
            records.append((reader.address + first, reader.address + first + 4 + length, start, start + size))
        elif length:
            cies[first] = reader.read_cie()
        reader.position = first + 4 + length
    return UnwindTable(
        to_int64(records).reshape(-1, 4), to_int64(reader.pointers).reshape(-1, 4), to_int64(size_fields)
    )


def check_unwind(comparison: Comparison, frames: UnwindTable) -> None:
    claimed, findings = comparison.claimed, comparison.findings
    address, record_end, start, end = frames.records.T
    findings.register_table_entries(address, record_end, start, "unwind entry")
    field_address, width, target, relative = frames.pointers.T
    shifts = comparison.compute_target_shifts(field_address, width, claimed.get_shifts(field_address) * relative)
    is_correct = claimed.is_expected_shift(target, shifts, ~claimed.contains(target)) | ~claimed.contains(target) & (
        shifts == 0
    )
    is_plt_fde = comparison.old.is_in_sections(target, (".plt", ".iplt")) & np.isin(field_address, address + 8)
    is_correct[is_plt_fde] = shifts[is_plt_fde] == claimed.wrap_shifts(
        comparison.find_section_shifts(target[is_plt_fde])
    )
    comparison.record_results("unwind pointers", field_address, width, target, is_correct)

    is_split = (
        (end > start)
        & (claimed.get_shifts(start) != claimed.get_shifts(end - 1))
        & ~comparison.old.is_in_sections(start, (".plt", ".iplt"))
    )
    findings.add_differences(
        start[is_split], claimed.translate(start[is_split]), "its unwind entry covers code that was separated"
    )
    size_deltas = comparison.compute_value_deltas(frames.size_fields, 4)
    for row in np.flatnonzero(size_deltas > 0).tolist():
        first = int(end[row] + claimed.get_shifts(start[row : row + 1])[0])
        if size_deltas[row] % _THUNK_SIZE == 0 and all(
            position in comparison.thunks for position in range(first, first + size_deltas[row], _THUNK_SIZE)
        ):
            comparison.mark_checked(claimed.translate(frames.size_fields[row : row + 1]), 4)
    _check_search_table(comparison, frames)


def _read_search_table(image: Image) -> tuple[int, Int64Array]:
    """Return the address of the table in .eh_frame_hdr, and its rows of function address and FDE address."""
    section = image.get_section_by_name(".eh_frame_hdr")
    if section is None or section.size < 12 or image.get_contents(section)[2] == _OMIT:
        return 0, to_int64().reshape(0, 2)
    count = int(image.get_contents(section)[8:12].view("<u4")[0])
    if 12 + 8 * count > section.size:
        raise DamagedError(f".eh_frame_hdr has fde_count={count}, past its sh_size={section.size}")
    table = to_int64(image.get_contents(section)[12:][: 8 * count].view("<i4").reshape(-1, 2)) + section.address
    return section.address + 12, table % (1 << 32) if image.word_size == 4 else table


def _check_search_table(comparison: Comparison, frames: UnwindTable) -> None:
    """The new table must list the same FDEs, each under its function's new address, in order."""
    claimed = comparison.claimed
    if header := comparison.old.get_section_by_name(".eh_frame_hdr"):
        field = to_int64([header.address + 4])
        comparison.check_pointers("unwind pointers", field, 4, field + comparison.old.read(field, "<i4"), True)
    (_, old), (first, new) = _read_search_table(comparison.old), _read_search_table(comparison.new)
    if len(old) != len(new):
        return
    comparison.mark_checked(to_int64([first]), new.size * 4)
    fields = old[:, 1] + 8
    relative = (comparison.old.read(fields, "<i4") + fields - old[:, 0]) % (1 << 32) == 0
    expected = np.stack(
        [
            old[:, 0] + comparison.compute_target_shifts(fields, 4, claimed.get_shifts(fields) * relative),
            claimed.translate(old[:, 1]),
        ],
        axis=1,
    )
    if comparison.old.word_size == 4:
        expected %= 1 << 32
    order = np.lexsort((expected[:, 1], expected[:, 0]))
    wrong_rows = order[(expected[order] != new).any(axis=1)]
    comparison.findings.checked["unwind pointers"] += len(old)
    comparison.findings.add_differences(
        old[wrong_rows, 0], expected[wrong_rows, 0], "its entry in .eh_frame_hdr is wrong"
    )
