"""Checks the function index of .sframe, with a parser that is independent of the rewriter's."""

from typing import NamedTuple

from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util.arrays import to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import Image

_HEADER_SIZE, _SORTED, _FIELD_RELATIVE = 28, 0x1, 0x4
# By format version: the size of an entry, and of its function address.
_ENTRY_SIZES = {1: (17, 4), 2: (20, 4), 3: (16, 8)}


class _FunctionEntry(NamedTuple):
    function: int
    other_fields: bytes
    address: int
    size: int


def _read_tables(image: Image) -> list[tuple[bool, list[_FunctionEntry]]]:
    """Return, for each table, whether it claims to be sorted, and its entries."""
    section, tables, offset = image.get_section_by_name(".sframe"), [], 0
    data = image.get_contents(section).tobytes() if section and section.occupies_memory else b""
    while section and (offset := data.find(b"\xe2\xde", offset)) >= 0:
        header = data[offset : offset + _HEADER_SIZE].ljust(_HEADER_SIZE, b"\0")
        count, _, rows_size, index_offset, rows_offset = (
            int.from_bytes(header[position : position + 4], "little") for position in range(8, 28, 4)
        )
        size, width = _ENTRY_SIZES.get(header[2], (len(data), 0))
        body = offset + _HEADER_SIZE + header[7]
        stop = body + index_offset + count * size
        if stop > len(data):
            raise DamagedError(f".sframe has sfp_version={header[2]} and sfh_num_fdes={count}, past its end")
        entries = []
        for position in range(body + index_offset, stop, size):
            base = offset if header[3] & (_SORTED | _FIELD_RELATIVE) == _SORTED else position
            function = section.address + base + int.from_bytes(data[position : position + width], "little", signed=True)
            entries.append(
                _FunctionEntry(
                    function % (1 << 62), data[position + width : position + size], section.address + position, size
                )
            )
        tables.append((bool(header[3] & _SORTED), entries))
        offset = max(stop, body + rows_offset + rows_size)
    return tables


def check_sframe(comparison: Comparison) -> None:
    """Each table must describe the same functions at their new addresses, in order if it claims to be sorted."""
    code_sections = comparison.old.code_section_names
    for (is_sorted, old), (_, new) in zip(_read_tables(comparison.old), _read_tables(comparison.new), strict=False):
        functions = to_int64([entry.function for entry in old])
        shifts = comparison.claimed.get_shifts(functions) * comparison.old.is_in_sections(functions, code_sections)
        in_plt = comparison.old.is_in_sections(functions, (".plt", ".iplt"))
        shifts[in_plt] = comparison.find_section_shifts(functions[in_plt])
        expected = [
            (entry.function + shift, entry.other_fields, entry.function)
            for entry, shift in zip(old, shifts.tolist(), strict=True)
        ]
        actual = sorted(new) if is_sorted and [e.function for e in new] == sorted(e.function for e in new) else new
        for (function, other_fields, original), entry in zip(
            sorted(expected) if is_sorted else expected, actual, strict=False
        ):
            if (function, other_fields) != entry[:2]:
                comparison.findings.add_difference(original, function, "its entry in .sframe is wrong")
        comparison.mark_checked(to_int64([entry.address for entry in new]), to_int64([entry.size for entry in new]))
        comparison.findings.checked["unwind pointers"] += len(old)
