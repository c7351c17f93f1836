"""The public operations on one file, by path."""

import os
from typing import NamedTuple

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import read_build_id
from aslp_rewrite.errors import AslpError, StrPath, add_path_context
from aslp_rewrite.model.counts import count_movable
from aslp_rewrite.options import MAX_PADDING, Options, Progress, ignore_progress
from aslp_rewrite.pipeline import DebugPolicy, permute_file, rebuild_prepared_bytes
from aslp_rewrite.prepared_file import open_or_prepare, open_stored
from aslp_rewrite.util.files import is_in_place, read_file, write_file
from aslp_rewrite.util.opt_out import has_opt_out

_DEFAULTS = Options()


class Report(NamedTuple):
    """What a rewrite moved. A unit is a run of functions or objects that moves as one."""

    source: str
    destination: str
    functions: int
    code_units: int
    objects: int
    data_units: int
    build_id: str
    notices: list[str]


def rewrite(
    source: StrPath,
    destination: StrPath,
    seed: int | None = None,
    *,
    padding: float = _DEFAULTS.padding,
    spread: int | None = _DEFAULTS.spread,
    strip_debug: bool = False,
    progress: Progress = ignore_progress,
) -> Report:
    """Write `source` in a new layout to `destination`, which may be the same file. Raises AslpError."""
    if not 0 <= padding <= MAX_PADDING:
        raise AslpError(f"padding={padding} is outside 0..{MAX_PADDING:g}", "give a percentage in that range")
    if (spread or 0) < 0:
        raise AslpError(f"spread={spread} is negative", "give 0 bytes or more")
    with add_path_context(source):
        data, status = read_file(source)
        in_place = _check_destination(destination, status, "use `aslp-rewrite refresh` with every link")
        file = open_or_prepare(data, progress)
        debug_policy = DebugPolicy(
            rewrite=not strip_debug,
            keep_original=in_place and file.elf.data is data,
            allow_loss=strip_debug or not in_place,
        )
        output, _, notices = permute_file(file, Options(padding, spread), seed, debug_policy, progress)
    write_file(destination, output.data, status, has_opt_out(source))
    paths = os.fspath(source), os.fspath(destination)
    return Report(*paths, *count_movable(file.rewrite_map), read_build_id(output).hex(), notices)


def prepare(source: StrPath, destination: StrPath | None = None, *, progress: Progress = ignore_progress) -> None:
    """Store the map and drop the static relocations, changing no address. A file that has a map stays as it is."""
    with add_path_context(source):
        data, status = read_file(source)
        prepared = open_or_prepare(data, progress).elf.data
        if destination is not None or prepared is not data:
            _check_destination(destination or source, status, "name every link to `aslp-rewrite prepare`")
            write_file(destination or source, prepared, status, has_opt_out(source))


def restore(source: StrPath, destination: StrPath | None = None) -> None:
    """Rebuild the file as it was before its first rewrite. One that was never permuted stays as it is."""
    with add_path_context(source):
        data, status = read_file(source)
        file = open_stored(ElfFile(data))
        original = rebuild_prepared_bytes(file) if file else data
        if destination is not None or original is not data:
            _check_destination(destination or source, status, "use `aslp-rewrite restore` with every link")
            write_file(destination or source, original, status, has_opt_out(source))


def _check_destination(destination: StrPath, source: os.stat_result, hard_link_hint: str) -> bool:
    """Return whether `destination` is the file `source`."""
    in_place = is_in_place(destination, source)
    if in_place and source.st_nlink > 1:
        cause = f"it has {source.st_nlink} hard links, which replacing it in place would separate"
        raise AslpError(cause, f"write to another file, or {hard_link_hint}")
    return in_place
