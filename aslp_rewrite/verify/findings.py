"""Collects the differences that the checks find, and names each by its symbol."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from aslp_rewrite.util.arrays import Int64Array, find_floor_index, to_int64
from aslp_rewrite.verify.image import SECTION, Image

_MAX_LISTED_DIFFERENCES = 50


class Difference(NamedTuple):
    symbol: str
    original_address: int
    rewritten_address: int
    problem: str

    def __str__(self) -> str:
        return f"{self.symbol} at {self.original_address:#x}, now at {self.rewritten_address:#x}: {self.problem}"


class Verdict(NamedTuple):
    differences: list[Difference]  # at most _MAX_LISTED_DIFFERENCES
    difference_count: int
    checked: dict[str, int]
    unchecked: list[str]


class Findings:
    def __init__(self, original: Image) -> None:
        self._image = original
        self._differences: list[Difference] = []
        self._difference_count = 0
        self._table_entries: list[tuple[Int64Array, Int64Array, Int64Array | list[str], str]] = []
        self.checked: Counter[str] = Counter()
        self.unchecked: list[str] = []

    def register_table_entries(
        self, start: Int64Array, end: Int64Array, labels: Int64Array | list[str], entry_kind: str
    ) -> None:
        """Name each table entry from `start` to `end` by its label: a name, or the address of a symbol."""
        self._table_entries.append((start, end, labels, entry_kind))

    def describe_address(self, address: int) -> str:
        for start, end, labels, entry_kind in self._table_entries:
            for row in np.flatnonzero((start <= address) & (address < end))[:1].tolist():
                label = labels[row] if isinstance(labels, list) else self._find_symbol_name(int(labels[row]))
                if label:
                    return f"{label} ({entry_kind})"
        return self._find_symbol_name(address)

    def _find_symbol_name(self, address: int) -> str:
        image = self._image
        section = image.memory_sections[
            int(find_floor_index(to_int64([section.address for section in image.memory_sections]), address))
        ]
        if not section.address <= address <= section.end:
            return f"address {address:#x}"
        for symbols in (image.symtab, image.dynsym):
            rows = np.flatnonzero(
                symbols.has_address
                & (symbols.type != SECTION)
                & (symbols.value >= section.address)
                & (symbols.value <= address)
            )
            containing = rows[address < (symbols.value + symbols.size)[rows]]
            rows = containing if len(containing) else rows
            if len(rows):
                row = rows[np.argmax(symbols.value[rows])]
                return _format_with_offset(symbols.names[row], address - int(symbols.value[row]))
        return _format_with_offset(section.name, address - section.address)

    def add_difference(self, original: int, rewritten: int, problem: str, symbol: str | None = None) -> None:
        self._difference_count += 1
        if len(self._differences) < _MAX_LISTED_DIFFERENCES:
            self._differences.append(
                Difference(symbol or self.describe_address(original), original, rewritten, problem)
            )

    def add_differences(
        self, original: Int64Array, rewritten: Int64Array, problem: str, targets: Int64Array | None = None
    ) -> None:
        """Report `problem` at each pair of addresses, followed by the name of its entry in `targets`."""
        self._difference_count += max(len(original) - _MAX_LISTED_DIFFERENCES, 0)
        for row in range(min(len(original), _MAX_LISTED_DIFFERENCES)):
            is_listed = targets is not None and len(self._differences) < _MAX_LISTED_DIFFERENCES
            detail = f" {self.describe_address(int(targets[row]))}" if is_listed and targets is not None else ""
            self.add_difference(int(original[row]), int(rewritten[row]), problem + detail)

    def add_unchecked(self, count: int, category: str) -> None:
        if count:
            self.unchecked.append(f"{count:,} {category}")

    def build_verdict(self) -> Verdict:
        return Verdict(self._differences, self._difference_count, dict(self.checked), self.unchecked)


def _format_with_offset(name: str, offset: int) -> str:
    return f"{name}+{offset:#x}" if offset else name
