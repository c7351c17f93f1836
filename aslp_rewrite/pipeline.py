"""The steps from a prepared file to a permuted file, and back."""

import dataclasses
from typing import NamedTuple

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.sections import has_debug_info, is_debug_info
from aslp_rewrite.elf.writer import NewSection
from aslp_rewrite.emit.capture import capture_restore_data
from aslp_rewrite.emit.move import check_worst_case_reach
from aslp_rewrite.emit.output import write_output
from aslp_rewrite.emit.prepare import make_map_section
from aslp_rewrite.emit.restore import restore_prepared_file
from aslp_rewrite.errors import DamagedError, UnsupportedError, add_path_context
from aslp_rewrite.layout.assign import assign_addresses
from aslp_rewrite.layout.validate import validate_layout
from aslp_rewrite.model.laid_out_file import LaidOutFile
from aslp_rewrite.model.rewrite_map import Layout
from aslp_rewrite.options import Options, Progress, ignore_progress
from aslp_rewrite.prepared_file import PreparedFile, open_stored
from aslp_rewrite.storage.checksum import EMPTY_CHECKSUM_NOTE, verify_checksum, write_checksum
from aslp_rewrite.storage.digest import write_build_id, write_digest
from aslp_rewrite.storage.restore_data import get_max_original_size
from aslp_rewrite.storage.section import SECTION_NAME, pack_section
from aslp_rewrite.util.arrays import ByteArray

# A debugger rebuilds this index from the DWARF.
_REDUNDANT_SECTIONS = (".gdb_index",)
_LOSS_HINT = "rewrite it to another file, or with --strip-debug"


class DebugPolicy(NamedTuple):
    """What a rewrite does with debug info."""

    rewrite: bool  # translate it to the new layout, instead of leaving it out
    keep_original: bool  # at a first rewrite, also store it in .aslp for `restore` and `debuginfo`
    allow_loss: bool  # leave out what cannot be translated, with a notice instead of an error


class PermutedFile(NamedTuple):
    elf: ElfFile
    layout: Layout
    notices: list[str]


def permute_file(
    file: PreparedFile, options: Options, seed: int | None, policy: DebugPolicy, progress: Progress = ignore_progress
) -> PermutedFile:
    """Return `file` in a new layout, chosen by `options` and `seed`, with its debug info handled by `policy`."""
    progress("placing")
    check_worst_case_reach(file.rewrite_map, file.laid_out, options.padding / 100)
    layout = assign_addresses(file.rewrite_map, options, seed)
    validate_layout(file.rewrite_map, layout)
    debug_sections: list[NewSection] = []
    dropped_names = [name for name in file.rewrite_map.stale_sections if file.elf.get_section_by_name(name)]
    notices: list[str] = []
    if policy.rewrite and any(map(is_debug_info, file.elf.sections)):
        progress("rewriting debug info")
        debug_sections, dropped_debug_names, notices = _rewrite_debug_info(file, layout, policy)
        dropped_names = dropped_debug_names + dropped_names
    keeps_original = not file.is_permuted and (policy.keep_original or not has_debug_info(file.elf))
    if not (policy.allow_loss or keeps_original):
        _require_no_loss(dropped_names)
    progress("writing")
    if file.is_permuted:
        restore_data = file.stored.restore_data.tobytes()
    else:
        restore_data = capture_restore_data(file.rewrite_map, file.elf, file.stored, policy.keep_original)
    output = write_layout(file, layout, restore_data, debug_sections, file.laid_out)
    if keeps_original and len(file.elf.data) > (max_size := get_max_original_size(len(output.data))):
        cause = f"`restore` could not rebuild its {len(file.elf.data):,} bytes, as the output's limit is {max_size:,}"
        raise UnsupportedError(cause, "strip it, or link it with a smaller max-page-size")
    if keeps_original and not policy.rewrite and has_debug_info(file.elf):
        notices.append("its debug info is stored in .aslp, so that `restore` can rebuild the prepared file")
    notices += [f"left out {name}, whose addresses would be stale" for name in dropped_names]
    return PermutedFile(output, layout, notices)


def _rewrite_debug_info(
    file: PreparedFile, layout: Layout, policy: DebugPolicy
) -> tuple[list[NewSection], list[str], list[str]]:
    """Return the new sections, the names of those that are left out, and notices."""
    from aslp_rewrite.emit.debug_info import move_debug_info

    try:
        with add_path_context(""):
            return *move_debug_info(file.rewrite_map, file.laid_out, layout), []
    except (DamagedError, UnsupportedError) as error:
        if not policy.allow_loss:
            raise type(error)(f"its debug info would be lost: {error.cause}", _LOSS_HINT) from error
        return [], [], [f"left out the debug info: {error.cause}"]


def _require_no_loss(dropped_names: list[str]) -> None:
    for name in dropped_names:
        if name not in _REDUNDANT_SECTIONS:
            raise UnsupportedError(f"{name} would be lost, since its addresses cannot be translated", _LOSS_HINT)


def write_layout(
    file: PreparedFile,
    layout: Layout,
    restore_data: bytes,
    debug_sections: list[NewSection],
    non_alloc_source: LaidOutFile,
) -> ElfFile:
    """Return the finished file for `layout`, in the .aslp version of `file`. The layout determines the build ID."""
    stored = file.stored
    notes = pack_section(stored.version, stored.map.tobytes(), stored.codec.pack_layout(layout), restore_data)
    output = _write_output_with_digest(
        file, layout, [*debug_sections, make_map_section(notes + EMPTY_CHECKSUM_NOTE)], non_alloc_source
    )
    write_checksum(output)
    return output


def _write_output_with_digest(
    file: PreparedFile, layout: Layout, added: list[NewSection], non_alloc_source: LaidOutFile
) -> ElfFile:
    output = write_output(file.rewrite_map, file.laid_out, layout, added, non_alloc_source)
    write_build_id(output, write_digest(output))
    return output


def is_unmodified(file: PreparedFile, original: ByteArray) -> bool:
    """Whether the permuted `file`, which restores to `original`, still has every byte that its rewrite wrote."""
    if (is_valid := verify_checksum(file.elf)) is not None:
        return is_valid
    # Without a checksum, write the same layout again as release 0.1.0 did, which ignored a p_align above a page.
    prepared, section = open_stored(ElfFile(original)), file.elf.get_section_by_name(SECTION_NAME)
    assert prepared is not None and section is not None
    segments = [s._replace(align=c.PAGE) if s.type == c.PT_LOAD else s for s in prepared.rewrite_map.segments]
    prepared = prepared._replace(rewrite_map=dataclasses.replace(prepared.rewrite_map, segments=segments))
    notes = make_map_section(file.elf.get_contents(section).tobytes())
    return np.array_equal(
        _write_output_with_digest(prepared, file.layout, [notes], prepared.laid_out).data, file.elf.data
    )


def rebuild_prepared_bytes(file: PreparedFile) -> ByteArray:
    """Return the bytes of `file` before its first rewrite."""
    return restore_prepared_file(file.rewrite_map, file.laid_out, file.stored) if file.is_permuted else file.elf.data
