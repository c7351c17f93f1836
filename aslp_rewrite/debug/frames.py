"""Parses a line of a backtrace from glibc, gdb, a sanitizer or systemd-coredump.

Each pattern starts at a delimiter that its repeats exclude, or is bounded, so the time is linear in the line's length.
"""

import re
from enum import Enum
from typing import NamedTuple

_HEX = "(?:0x[0-9a-f]{1,16}|0)"
# `prog(+0x12)[0x..]`, `prog(main+0x12)[0x..]`, `prog() [0x12]` and `prog[0x12]`.
_GLIBC = re.compile(rf"(?:\((?:(?P<symbol>[^\s()/+-]*)(?P<offset>[+-]{_HEX}))?\) ?)?\[(?P<address>{_HEX})\]", re.I)
# A sanitizer's `(prog+0x12)`, and systemd's `(prog + 0x12)`.
_MODULE = re.compile(rf"\((?P<path>[^()]*[^() ])(?P<space> ?)\+ ?(?P<offset>{_HEX})\)", re.I)
_FRAME_BUILD_ID = re.compile(r"\(BuildId: ([0-9a-f]*)\)", re.I)
_MODULE_BUILD_ID = re.compile(r"\bModule (\S+) (?:from \S+ \S+ )?with build-id ([0-9a-f]+)")
_NUMBERED_FRAME = re.compile(r"\s*#\d+ +(0x[0-9a-f]{1,16}\b)?", re.I)
_ADDRESS = re.compile(r"\b0x[0-9a-f]{1,16}\b", re.I)
_BARE_ADDRESS = re.compile(r"[0-9a-f]{4,16}", re.I)
_PATH_START = re.compile(r"(?<!\S)\.{0,2}/")


class AddressKind(Enum):
    MEMORY = "memory"  # includes the load bias
    FILE = "file"  # a virtual address of the file
    MAPPING = "mapping"  # relative to the file's first mapping
    SYMBOL = "symbol"  # relative to Frame.symbol


class Frame(NamedTuple):
    kind: AddressKind
    address: int
    path: str | None = None  # None if the line names no file
    build_id: str | None = None
    symbol: str = ""


class FrameParser:
    def __init__(self) -> None:
        self._module_build_ids: dict[str, str] = {}

    def parse_line(self, line: str) -> list[Frame]:
        line = line.replace(" (deleted)", "").rstrip()
        if match := _MODULE_BUILD_ID.search(line):
            # systemd lists the modules before the frames.
            self._module_build_ids[match[1]] = match[2]
            return []
        if frame := _parse_glibc_frame(line) or self._parse_module_frame(line):
            return [frame]
        if match := _NUMBERED_FRAME.match(line):
            # The other numbers of a gdb frame are its arguments.
            _, separator, library = line.rpartition(") from ")
            return [Frame(AddressKind.MEMORY, int(match[1], 16), library if separator else None)] if match[1] else []
        addresses = [line] if _BARE_ADDRESS.fullmatch(line.lstrip()) else _ADDRESS.findall(line)
        return [Frame(AddressKind.MEMORY, int(address, 16)) for address in addresses]

    def _parse_module_frame(self, line: str) -> Frame | None:
        match = _MODULE.search(line)
        if not match:
            return None
        build_id = _FRAME_BUILD_ID.search(line, match.end())
        kind = AddressKind.MAPPING if match["space"] else AddressKind.FILE
        path = match["path"]
        return Frame(
            kind, int(match["offset"], 16), path, build_id[1] if build_id else self._module_build_ids.get(path)
        )


def _parse_glibc_frame(line: str) -> Frame | None:
    match = _GLIBC.search(line)
    if not match or not line[: match.start()].strip():
        return None
    # A log may add a prefix such as `host prog[12]: `, and the path may contain spaces.
    text = line[: match.start()].rstrip().rpartition(": ")[2]
    start = _PATH_START.search(text)
    path = text[start.start() :] if start else text.rpartition(" ")[2]
    if not match["offset"]:
        return Frame(AddressKind.MEMORY, int(match["address"], 16), path)
    kind = AddressKind.SYMBOL if match["symbol"] else AddressKind.FILE
    return Frame(kind, int(match["offset"], 16), path, None, match["symbol"])
