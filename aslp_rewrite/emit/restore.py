"""Rebuilds the prepared file, byte for byte, from a file in any layout and its restore data.

Units, carried sections and the map come from that file. The restore data keeps all other bytes: headers, gaps,
sections that outputs omit, and the few fields that a rewrite overwrites.
"""

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.emit.output import copy_and_relocate, find_carried_sections
from aslp_rewrite.errors import AslpError, DamagedError
from aslp_rewrite.model.laid_out_file import LaidOutFile, find_section_indices
from aslp_rewrite.model.rewrite_map import RewriteMap, ShuffleMode
from aslp_rewrite.storage.digest import compute_digest, hash_buffers
from aslp_rewrite.storage.restore_data import SavedRanges, get_max_original_size
from aslp_rewrite.storage.section import StoredParts, read_stored
from aslp_rewrite.util.arrays import ByteArray, copy_ranges

_REINSTALL_HINT = "reinstall or rebuild the file"


def _read_saved_ranges(rewrite_map: RewriteMap, stored: StoredParts, size: int, permuted_size: int) -> SavedRanges:
    """`size` is the prepared file's, as the restore summary states it."""
    if size > (max_size := get_max_original_size(permuted_size)):
        raise DamagedError(f".aslp restore summary has size={size:,}, but this file can need at most {max_size:,}")
    # A range follows a unit, or covers a section, symbol or field of the file.
    return stored.codec.unpack_saved_ranges(stored.restore_data, size, len(rewrite_map.units) + permuted_size)


def _require_room_for_units(rewrite_map: RewriteMap, original: ElfFile) -> None:
    """Check that the PT_LOADs of `original` contain every unit. The digest does not cover these headers."""
    expected_count = sum(segment.type == c.PT_LOAD for segment in rewrite_map.segments)
    if len(original.loads) != expected_count:
        raise DamagedError(f".aslp restore data has {len(original.loads)} PT_LOADs, but its map has {expected_count}")
    units = rewrite_map.units[rewrite_map.mark_copied_units() & (rewrite_map.units.size > 0)]
    for load in original.loads:
        if max(load.offset, load.end) >= 1 << 62:
            raise DamagedError(f".aslp restore data has a PT_LOAD with p_offset={load.offset:#x}, end={load.end:#x}")
    offsets = original.to_file_offsets(units.start)
    if (is_outside := (offsets < 0) | (offsets + units.size > len(original.data))).any():
        raise DamagedError(f".aslp restore data has no PT_LOAD for the address {units.start[is_outside][0]:#x}")


def _require_same_sections(rewrite_map: RewriteMap, original: ElfFile, current: LaidOutFile) -> None:
    """Check that each section that moves whole has the same type and size in `original` and `current`."""
    indices = zip(
        find_section_indices(rewrite_map, LaidOutFile(original, rewrite_map.linked)),
        find_section_indices(rewrite_map, current),
        strict=True,
    )
    for mapped, (old_index, new_index) in zip(rewrite_map.sections, indices, strict=True):
        old, new = original.sections[old_index], current.elf.sections[new_index]
        is_whole = rewrite_map.regions[mapped.region].shuffle_mode == ShuffleMode.WHOLE
        if is_whole and (old.size or new.size) and (old.type, old.size) != (new.type, new.size):
            cause = f".aslp restore data gives {mapped.name} sh_type={old.type} and sh_size={old.size}"
            raise DamagedError(f"{cause}, but it has {new.type} and {new.size}")


def restore_prepared_file(rewrite_map: RewriteMap, current: LaidOutFile, stored: StoredParts) -> ByteArray:
    """Return the bytes of the prepared file that `current` was permuted from."""
    summary = stored.codec.unpack_restore_summary(stored.restore_data)
    if not summary.is_complete:
        raise AslpError("its debug info was rewritten or stripped, so the original cannot be rebuilt", _REINSTALL_HINT)
    saved = _read_saved_ranges(rewrite_map, stored, summary.size, len(current.elf.data))
    if summary.map_offset + len(stored.map) > summary.size:
        raise DamagedError(f".aslp restore summary has map_offset={summary.map_offset}, but size={summary.size}")
    data = np.zeros(summary.size, np.uint8)

    def write_saved_ranges() -> None:
        copy_ranges(data, saved.offset, saved.contents, np.cumsum(saved.size) - saved.size, saved.size)

    write_saved_ranges()
    prepared = ElfFile(data)
    _require_room_for_units(rewrite_map, prepared)
    _require_same_sections(rewrite_map, prepared, current)
    carried = [prepared.sections[index] for index in find_carried_sections(rewrite_map, prepared)]
    current_sections = [current.elf.sections[index] for index in find_carried_sections(rewrite_map, current.elf)]
    modified_error = AslpError(
        "it was stripped or edited after it was permuted, so the original cannot be rebuilt", _REINSTALL_HINT
    )
    if [(s.name, s.file_size) for s in carried] != [(s.name, s.file_size) for s in current_sections]:
        raise modified_error
    for section, current_section in zip(carried, current_sections, strict=True):
        prepared.get_contents(section)[:] = current.elf.get_contents(current_section)
    data[summary.map_offset :][: len(stored.map)] = stored.map
    copy_and_relocate(rewrite_map, current, LaidOutFile(prepared, rewrite_map.linked), current)
    write_saved_ranges()
    original = read_stored(prepared)
    if original is None or compute_digest(prepared, original) != original.digest:
        raise DamagedError("the rebuilt original does not match its digest")
    if hash_buffers([prepared.get_contents(section) for section in carried]).hex() != summary.carried_hash:
        raise modified_error
    return data
