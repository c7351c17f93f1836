"""Finds the symbols and DWARF that belong to a permuted file."""

import contextlib
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aslp_rewrite.debug.target import DebugTarget
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import read_build_id
from aslp_rewrite.errors import AslpError, StrPath, add_path_context
from aslp_rewrite.model.laid_out_file import LaidOutFile, find_section_indices
from aslp_rewrite.pipeline import rebuild_prepared_bytes, write_layout
from aslp_rewrite.prepared_file import open_or_prepare
from aslp_rewrite.storage.section import SECTION_NAME, read_stored
from aslp_rewrite.util.files import read_file

SYSTEM_DEBUG_DIRECTORY = "/usr/lib/debug"


class ForeignDebugFileError(AslpError):
    """The debug file is not known to describe this build."""


class DebugSource(NamedTuple):
    path: str
    laid_out: LaidOutFile

    @property
    def has_dwarf(self) -> bool:
        """A stripped file may keep .gnu_debugaltlink or .debug_frame, which give neither names nor lines."""
        sections = self.laid_out.elf.sections
        return any(section.name in (".debug_info", ".zdebug_info") and section.file_size for section in sections)

    @property
    def has_symbols(self) -> bool:
        return self.laid_out.elf.get_section_by_type(c.SHT_SYMTAB) is not None


class _DebugLink(NamedTuple):
    name: str
    crc: int


def find_debug_source(target: DebugTarget, named: StrPath | None, directories: Sequence[StrPath]) -> DebugSource:
    """Return the first of: `named`, the DWARF of `target`, DWARF in .aslp, an installed debug file, `target`."""
    file, current = target.file, DebugSource(target.path, target.file.laid_out)
    if named is None and current.has_dwarf:
        return current
    original = None
    # Stripping after a rewrite makes the original unrestorable, but a debug file still fits.
    with contextlib.suppress(AslpError):
        original = ElfFile(rebuild_prepared_bytes(file))
    if named is not None:
        return _open_debug_file(target, original, os.fspath(named))
    if original and (stored := DebugSource(target.path, LaidOutFile(original, file.rewrite_map.linked))).has_dwarf:
        return stored
    roots = [os.fspath(directory) for directory in (*directories, SYSTEM_DEBUG_DIRECTORY)]
    for path in filter(os.path.isfile, _list_candidates(target, _read_debug_link(original), roots)):
        if not os.path.samefile(path, target.path):
            with contextlib.suppress(ForeignDebugFileError):
                return _open_debug_file(target, original, path)
    return current


def _read_debug_link(elf: ElfFile | None) -> _DebugLink | None:
    section = elf and elf.get_section_by_name(".gnu_debuglink")
    if not elf or not section:
        return None
    contents = elf.get_contents(section).tobytes()
    name = os.path.basename(os.fsdecode(contents.partition(b"\0")[0]))
    return _DebugLink(name, int.from_bytes(contents[-4:], "little"))


def _list_candidates(target: DebugTarget, link: _DebugLink | None, roots: list[str]) -> Iterator[str]:
    """Yield the paths that gdb tries."""
    original_id, parent = target.layouts.original_build_id.hex(), os.path.dirname(os.path.realpath(target.path))
    if original_id:
        yield from (f"{root}/.build-id/{original_id[:2]}/{original_id[2:]}.debug" for root in roots)
    if link:
        directories = (parent, f"{parent}/.debug", *(root + parent for root in roots))
        yield from (f"{directory}/{link.name}" for directory in directories)


def _open_debug_file(target: DebugTarget, original: ElfFile | None, path: str) -> DebugSource:
    expected_id, rewrite_map = target.layouts.original_build_id, target.file.rewrite_map
    with add_path_context(path):
        elf = ElfFile(read_file(path)[0])
        if read_build_id(elf) != expected_id:
            hint = f"name the debug file with the build ID {expected_id.hex() or 'absent'}"
            raise ForeignDebugFileError("it belongs to another build", hint)
        link = _read_debug_link(original)
        has_linked_crc = not expected_id and link is not None and zlib.crc32(elf.data.data) == link.crc
        if elf.get_section_by_name(SECTION_NAME) is None and _is_linker_output(elf):
            # It still has the sections that `prepare` merges.
            elf = open_or_prepare(elf.data).elf
        if not (expected_id or has_linked_crc or _has_same_contents(target, original, elf)):
            cause = "neither a build ID, a debug link's CRC nor its contents show that it belongs to this build"
            raise ForeignDebugFileError(cause, "name the unstripped file of the same link")
        laid_out = LaidOutFile(elf, rewrite_map.linked)
        find_section_indices(rewrite_map, laid_out)
    return DebugSource(path, laid_out)


def _is_linker_output(elf: ElfFile) -> bool:
    return any(section.holds_relocations and not section.is_alloc for section in elf.sections)


def _has_same_contents(target: DebugTarget, original: ElfFile | None, elf: ElfFile) -> bool:
    """Compare digests, which cover the map and the loaded bytes. Split debug info keeps its program's."""
    section = elf.get_section_by_name(SECTION_NAME)
    stored = read_stored(elf) if section and section.file_size else None
    if stored is None or len(stored.layout) or not np.array_equal(stored.map, target.file.stored.map):
        return False
    if original and (original_stored := read_stored(original)):
        return stored.digest == original_stored.digest
    # Without the original, give the candidate this file's layout.
    with contextlib.suppress(AslpError):
        candidate = open_or_prepare(elf.data)
        permuted = read_stored(write_layout(candidate, target.file.layout, b"", [], candidate.laid_out))
        return permuted is not None and permuted.digest == target.file.stored.digest
    return False
