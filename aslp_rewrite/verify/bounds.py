"""Checks that each boundary symbol, such as `etext`, still encloses the same sections."""

import itertools
from collections.abc import Callable

import numpy as np

from aslp_rewrite.util.arrays import Int64Array, find_floor_index, sort_unique, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import NOTYPE, Image, SectionHeader

_PAGE_SIZE, _SHF_WRITE = 4096, 0x1
_IMAGE_STARTS = ("__executable_start", "__ehdr_start")
# Static glibc reads the image's bounds at startup, and allows for holes.
_LIBC_PREFIXES = ("_dl_", "__libc_")
_LINKER_PREFIXES = (
    "__start_",
    "__stop_",
    "__init_array",
    "__fini_array",
    "__preinit_array",
    "__rel",
    "__GNU_",
    "__TMC_",
    "__dso_handle",
    "__tdata_start",
    "_DYNAMIC",
    "_GLOBAL_OFFSET_TABLE_",
    "_TLS_MODULE_BASE_",
    ".L",
)
_COMMON_SECTIONS = (
    ".text",
    ".data",
    ".bss",
    ".rodata",
    ".got",
    ".plt",
    ".init",
    ".fini",
    ".eh_frame",
    ".tm_clone",
    ".stapsdt",
)


def _is_code(section: SectionHeader) -> bool:
    return section.is_code


def _is_writable(section: SectionHeader) -> bool:
    return bool(section.flags & _SHF_WRITE)


# For each bound: a predicate for the sections that it encloses, and whether it is an upper bound.
_BOUNDS: dict[str, tuple[Callable[[SectionHeader], bool], bool]] = {
    **dict.fromkeys(("etext", "_etext", "__etext"), (_is_code, True)),
    **dict.fromkeys(("edata", "_edata", "end", "_end"), (_is_writable, True)),
    **dict.fromkeys(("data_start", "__data_start", "__bss_start"), (_is_writable, False)),
    **dict.fromkeys(_IMAGE_STARTS, (lambda section: True, False)),
}
_CODE_BOUNDS = {"_init": (_is_code, False), "_fini": (_is_code, True)}


def check_bounds(comparison: Comparison, field_addresses: Int64Array, field_symbols: Int64Array) -> None:
    """Check the boundary symbols. `field_symbols` has the .symtab index of each field at `field_addresses`."""
    old, new = comparison.old.symtab, comparison.new.symtab
    referenced_rows = set(sort_unique(field_symbols).tolist())
    new_values = {name: int(value) for name, value in zip(new.names, new.value, strict=True) if name in _BOUNDS}
    for row in np.flatnonzero(old.has_address).tolist():
        name, value = old.names[row], int(old.value[row])
        if name in _BOUNDS and not old.size[row]:
            if name in new_values:
                _check_enclosure(comparison, name, value, new_values[name], *_BOUNDS[name])
            if name in _IMAGE_STARTS and not _is_libc_only(comparison.old, field_addresses[field_symbols == row]):
                _check_no_new_holes(comparison, name)
        elif name in _CODE_BOUNDS and row in referenced_rows:
            _check_enclosure(
                comparison, name, value, int(comparison.claimed.translate(to_int64([value]))[0]), *_CODE_BOUNDS[name]
            )
        elif (
            row in referenced_rows
            and old.type[row] == NOTYPE
            and not old.size[row]
            and not name.startswith(_LINKER_PREFIXES)
        ):
            _check_section_boundary(comparison, name, value)
            _check_section_edges(comparison, name, value)


def _check_enclosure(
    comparison: Comparison,
    name: str,
    old_value: int,
    new_value: int,
    is_relevant: Callable[[SectionHeader], bool],
    is_upper: bool,
) -> None:
    """Check that the symbol `name` still bounds the relevant sections: from above if `is_upper`, or else from below."""

    def find_enclosed(image: Image, value: int, is_enclosed: bool) -> set[str]:
        sections = filter(is_relevant, image.memory_sections)
        return {s.name for s in sections if (s.end <= value if is_upper else s.address >= value) == is_enclosed}

    was_enclosed = find_enclosed(comparison.old, old_value, True) - find_enclosed(comparison.old, old_value, False)
    for section in sorted(was_enclosed & find_enclosed(comparison.new, new_value, False)):
        comparison.findings.add_difference(old_value, new_value, f"it no longer encloses {section}", name)


def _is_libc_only(image: Image, addresses: Int64Array) -> bool:
    """Return whether all `addresses` are in glibc's startup functions."""
    symbols = image.symtab
    rows = np.flatnonzero(symbols.has_address & (symbols.size > 0))
    rows = rows[np.argsort(symbols.value[rows])]
    referrer_rows = rows[find_floor_index(symbols.value[rows], addresses)] if len(rows) else rows
    return all(symbols.names[row].startswith(_LIBC_PREFIXES) for row in referrer_rows.tolist())


def _check_no_new_holes(comparison: Comparison, name: str) -> None:
    def find_holes(image: Image) -> list[int]:
        pairs = itertools.pairwise(image.loads)
        return [lower.end for lower, upper in pairs if upper.address // _PAGE_SIZE > -(-lower.end // _PAGE_SIZE)]

    if not find_holes(comparison.old) and (holes := find_holes(comparison.new)):
        comparison.findings.add_difference(
            comparison.old.loads[0].address, holes[0], "the image that it starts has an unmapped page", name
        )


def _check_section_edges(comparison: Comparison, name: str, value: int) -> None:
    """Check that the label `name`, if `value` was the start or the end of a section, still encloses it."""
    sections, new = comparison.old.memory_sections, comparison.new.symtab
    for section in (section for section in sections if value in (section.address, section.end)):
        moved = comparison.new.get_section_by_name(section.name)
        # The output merges .data.* into .data, and so on, which moves the edges.
        is_merged = any(other.name.startswith(section.name) and other is not section for other in sections)
        if moved and not is_merged and new.names.count(name) == 1:
            new_value = int(new.value[new.names.index(name)])
            if new_value > moved.address if value == section.address else new_value < moved.end:
                comparison.findings.add_difference(value, new_value, f"it no longer encloses {section.name}", name)


def _check_section_boundary(comparison: Comparison, name: str, value: int) -> None:
    """Check that the two sections adjacent to the linker-script symbol at `value` moved by the same shift.

    The symbol may mean the end of one or the start of the other.
    """
    old, adjacent_addresses = comparison.old, to_int64([value - 1, value])
    upper = old.memory_sections[int(old.find_section_indices(adjacent_addresses)[1])]
    if (
        upper.address == value
        and not upper.name.startswith(_COMMON_SECTIONS)
        and old.is_in_sections(adjacent_addresses).all()
    ):
        shifts = comparison.claimed.get_shifts(adjacent_addresses)
        if shifts[0] != shifts[1] and len(sort_unique(old.find_load_indices(adjacent_addresses))) == 1:
            comparison.findings.add_difference(
                value, value + int(shifts[0]), f"it is no longer the start of {upper.name}", name
            )
