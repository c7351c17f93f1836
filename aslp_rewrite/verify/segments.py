"""Checks every field of every program header against the original's, and against the sections that it describes."""

import itertools

from aslp_rewrite.util.arrays import to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import LOAD, NOBITS, RELRO, STACK, Image, ProgramHeader

_PAGE_SIZE, _PT_TLS, _PF_W, _SHF_ALLOC, _SHF_TLS = 4096, 7, 2, 0x2, 0x400


def check_program_headers(comparison: Comparison) -> None:
    old, new, findings = comparison.old, comparison.new, comparison.findings
    expected_entry = comparison.claimed.translate(to_int64([old.entry]))[0] if old.entry else 0
    if new.entry != expected_entry or (old.word_size, old.has_fixed_address) != (new.word_size, new.has_fixed_address):
        problem = (
            f"e_entry is not {expected_entry:#x}" if new.entry != expected_entry else "e_type or EI_CLASS has changed"
        )
        findings.add_difference(old.entry, new.entry, problem)
    old_segments, new_segments = ([_drop_empty_load(segment) for segment in image.segments] for image in (old, new))
    if [segment.type for segment in old_segments] != [segment.type for segment in new_segments]:
        findings.add_difference(0, 0, "the sequence of p_type values has changed", "program headers")
        return
    for lower, upper in itertools.pairwise(new.loads):
        if -(-lower.end // _PAGE_SIZE) > upper.address // _PAGE_SIZE:
            findings.add_difference(
                0, upper.address, "it does not start on a page above the preceding PT_LOAD", "PT_LOAD"
            )
    for before, after in zip(old_segments, new_segments, strict=True):
        name = f"segment of type {before.type:#x}"
        if before.type == LOAD:
            after, name = _find_moved_load(comparison, before), "PT_LOAD"
        for field in _find_wrong_fields(comparison, before, after):
            findings.add_difference(before.address, after.address, f"its {field} is wrong", name)
    findings.checked["segments"] = len(new.segments)


def _drop_empty_load(segment: ProgramHeader) -> ProgramHeader:
    return ProgramHeader(*[0] * len(segment)) if segment.type == LOAD and not segment.memsz else segment


def _find_moved_load(comparison: Comparison, load: ProgramHeader) -> ProgramHeader:
    sections = [section for section in comparison.old.memory_sections if load.address <= section.address < load.end]
    address = to_int64([sections[-1].address if sections else load.address])
    return comparison.new.loads[int(comparison.new.find_load_indices(comparison.claimed.translate(address))[0])]


def _find_wrong_fields(comparison: Comparison, before: ProgramHeader, after: ProgramHeader) -> list[str]:
    new = comparison.new
    if before.type == LOAD:
        is_correct = _compare_loads(comparison, before, after)
    elif before.type == STACK or not before.type or not before.memsz:
        is_correct = {"header": after in (before, before._replace(offset=0, physical=before.address))}
    else:
        load = new.loads[int(new.find_load_indices(to_int64([after.address]))[0])]
        is_correct = (
            _compare_relro(before, after, load)
            if before.type == RELRO
            else _compare_other_segments(comparison, before, after)
        )
        is_correct["p_offset"] = not after.filesz or after.offset - after.address == load.offset - load.address
    is_correct["p_flags"] = before.flags == after.flags
    is_correct["p_paddr"] = after.physical == after.address or after == before
    return [field for field, is_field_correct in is_correct.items() if not is_field_correct]


def _has_stray_section(image: Image) -> bool:
    """Return whether a section without size lies outside every segment."""
    addresses = (s.address for s in image.sections if s.flags & _SHF_ALLOC and not s.size)
    return any(all(not load.address <= address <= load.end for load in image.loads) for address in addresses)


def _find_first_section_address(image: Image, load: ProgramHeader) -> int:
    """Return the address that must be kept modulo p_align. gold may start `load` a page below its first section."""
    addresses = (section.address for section in image.sections if section.flags & _SHF_ALLOC and section.size)
    return min((address for address in addresses if load.address <= address < load.end), default=load.address)


def _compare_loads(comparison: Comparison, before: ProgramHeader, after: ProgramHeader) -> dict[str, bool]:
    new = comparison.new
    sections = [section for section in new.memory_sections if after.address <= section.address < after.end]
    stored = [section for section in sections if section.type != NOBITS]
    is_first, alignment = after == new.loads[0], max(after.align, _PAGE_SIZE)
    start = after.address + new.headers_size * is_first
    file_end, end = (max([start, *(section.end for section in group)]) for group in (stored, sections))
    # A section without size can extend its segment. Unless it is inside one, its address does not show by how much.
    empty = [s.address for s in new.sections if s.flags & _SHF_ALLOC and not s.occupies_memory]

    def is_end(actual: int, expected: int) -> bool:
        return actual == expected or (actual > expected and (actual in empty or _has_stray_section(comparison.old)))

    return {
        "p_align": after.align >= before.align and after.align & after.align - 1 == 0,
        "p_vaddr": before.align <= _PAGE_SIZE
        or (_find_first_section_address(new, after) - _find_first_section_address(comparison.old, before))
        % before.align
        == 0,
        "p_offset": (after.address - after.offset) % alignment == 0
        and not (is_first and after.offset)
        and all(section.offset - section.address == after.offset - after.address for section in stored),
        "p_filesz": is_end(after.address + after.filesz, file_end) and after.filesz <= after.memsz,
        "p_memsz": is_end(after.end, end),
    }


def _compare_relro(before: ProgramHeader, after: ProgramHeader, load: ProgramHeader) -> dict[str, bool]:
    """Check the PT_GNU_RELRO `after` against its `load`. The loader fails unless its first page is writable."""
    return {
        "p_vaddr": bool(load.flags & _PF_W) and load.address // _PAGE_SIZE * _PAGE_SIZE <= after.address < load.end,
        "p_memsz": (after.end - before.end) % _PAGE_SIZE == 0,
        "p_filesz": after == before or after.filesz == min(after.memsz, load.address + load.filesz - after.address),
        "p_align": after.align == before.align,
    }


def _compare_other_segments(comparison: Comparison, before: ProgramHeader, after: ProgramHeader) -> dict[str, bool]:
    shift = after.address - before.address
    if before.type == _PT_TLS:
        starts = [
            [s.address for s in image.sections if s.flags & _SHF_TLS][:1] for image in (comparison.old, comparison.new)
        ]
        is_translated = [start + shift for start in starts[0]] == starts[1]
    else:
        is_translated = bool(
            comparison.claimed.is_expected_shift(to_int64([before.address]), to_int64([shift]), True)[0]
        )
    return {
        "p_vaddr": is_translated and shift % max(before.align, 1) == 0,
        "p_filesz": after.filesz == before.filesz,
        "p_memsz": after.memsz == before.memsz,
        "p_align": after.align == before.align,
    }
