"""Finds the frames of one file in a log, and locates each in the layout that it came from."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from aslp_rewrite.debug.frames import AddressKind, Frame, FrameParser
from aslp_rewrite.debug.locate import Location, Locator
from aslp_rewrite.debug.target import UNKNOWN_LAYOUT_HINT
from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.dynamic import read_dynamic_strings
from aslp_rewrite.errors import AslpError, add_path_context

_MAX_BACKTRACE_LENGTH = 256
_Lines = list[tuple[str, list[Frame]]]


class BacktraceFilter:
    def __init__(self, locator: Locator, reverse: bool, report_error: Callable[[AslpError], None]) -> None:
        self._locator, self._reverse, self._report_error = locator, reverse, report_error
        self._real_path = os.path.realpath(locator.target.path)
        self._paths = (os.path.abspath(locator.target.path), self._real_path)
        with add_path_context(locator.target.path):
            self._sonames = read_dynamic_strings(locator.target.file.elf, (c.DT_SONAME,))
        self._is_target_path = lru_cache(maxsize=1024)(self._matches_path)

    def filter_lines(self, lines: Iterable[str]) -> Iterator[tuple[str, list[Location]]]:
        for backtrace in _group_backtraces(lines):
            is_stale = self._is_from_earlier_layout([frame for _, frames in backtrace for frame in frames])
            for line, frames in backtrace:
                locations = (self._locate_frame(frame, is_stale) for frame in frames)
                yield line, [location for location in locations if location]

    def _matches_path(self, path: str | None) -> bool:
        """Compare as much of the path as the frame has. A process's working directory is unknown."""
        if path is None:
            return True
        if "\0" in path:
            return False
        if "/" not in path:
            # A name from PATH or from systemd. It may be a link beside the file, such as libz.so.1.
            is_sibling = self._is_same_file(os.path.join(os.path.dirname(self._real_path), path))
            return is_sibling or path in (*self._sonames, *map(os.path.basename, self._paths))
        if os.path.isabs(path) or os.path.exists(path):
            return self._is_same_file(path)
        suffix = "/" + os.path.normpath(path).rpartition("../")[2]
        return any(known_path.endswith(suffix) for known_path in self._paths)

    def _is_same_file(self, path: str) -> bool:
        return os.path.exists(path) and os.path.samefile(path, self._real_path)

    def _locate_frame(self, frame: Frame, is_stale: bool) -> Location | None:
        locator = self._select_locator(frame)
        if locator is None or (is_stale and self._needs_known_layout(frame)):
            return None
        address = _get_file_address(frame, locator, self._reverse)
        if address is None:
            return None
        return locator.locate_original(address) if self._reverse else locator.locate_permuted(address, may_return=True)

    def _select_locator(self, frame: Frame) -> Locator | None:
        """Return the locator for the build ID of `frame`, or else for its path. None means another file."""
        target = self._locator.target
        if frame.build_id is None:
            return self._locator if self._is_target_path(frame.path) else None
        build_id = bytes.fromhex(frame.build_id) if len(frame.build_id) % 2 == 0 else b""
        if self._reverse:
            return self._locator if build_id and build_id == target.layouts.original_build_id else None
        locator = self._locator.select_layout(build_id)
        if locator is None and self._is_target_path(frame.path):
            cause = f"a frame has the build ID {frame.build_id}, which is no known layout of it"
            self._report_error(AslpError(cause, UNKNOWN_LAYOUT_HINT, target.path))
        return locator

    def _needs_known_layout(self, frame: Frame) -> bool:
        return frame.build_id is None and frame.kind != AddressKind.SYMBOL

    def _is_from_earlier_layout(self, frames: list[Frame]) -> bool:
        """Return whether more of `frames` follow a call instruction in an earlier layout than in the current one."""
        target = self._locator.target
        if self._reverse or target.is_layout_explicit:
            return False
        frames = [frame for frame in frames if frame.path and self._needs_known_layout(frame)]
        frames = [frame for frame in frames if self._is_target_path(frame.path)]
        current_count = _count_return_addresses(frames, self._locator)
        if current_count == len(frames):
            return False
        locators = filter(None, map(self._locator.select_layout, target.layouts.list_earlier_build_ids()))
        counts = [(_count_return_addresses(frames, locator), locator.target.build_id) for locator in locators]
        best_count, build_id = max(counts, default=(0, b""))
        if best_count > current_count:
            cause = f"a backtrace fits its earlier layout {build_id.hex()} better than the current one"
            self._report_error(AslpError(cause, "choose the layout with --build-id, --pid or --core", target.path))
        return best_count > current_count


def _group_backtraces(lines: Iterable[str]) -> Iterator[_Lines]:
    """Consecutive frames that name their files form one group. Any other line is a group of its own."""
    parser = FrameParser()
    group: _Lines = []
    for line in lines:
        frames = parser.parse_line(line)
        is_frame = any(frame.path for frame in frames)
        if group and (not is_frame or len(group) == _MAX_BACKTRACE_LENGTH):
            yield group
            group = []
        if is_frame:
            group.append((line, frames))
        else:
            yield [(line, frames)]
    yield group


def _get_file_address(frame: Frame, locator: Locator, reverse: bool) -> int | None:
    target = locator.target
    if frame.kind == AddressKind.SYMBOL:
        base = None if reverse else locator.find_symbol_address(frame.symbol)
        return None if base is None else base + frame.address
    if frame.kind == AddressKind.MAPPING:
        return frame.address + int((target.file.rewrite_map.linked if reverse else target.layout).region_start[0])
    return frame.address - (target.bias if frame.kind == AddressKind.MEMORY and not reverse else 0)


def _count_return_addresses(frames: list[Frame], locator: Locator) -> int:
    """Count the `frames` that follow a call, or are at a call's last byte, as a sanitizer prints them."""
    addresses = (_get_file_address(frame, locator, reverse=False) or 0 for frame in frames)
    return sum(locator.is_return_address(address) or locator.is_return_address(address + 1) for address in addresses)
