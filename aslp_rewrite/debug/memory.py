"""Finds the ELF files that a process or a core has mapped, by the headers at the start of each."""

import bisect
import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import read_segment_build_id
from aslp_rewrite.errors import AslpError, StrPath, add_path_context
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.files import read_file

_MAX_HEADER_SIZE = 1 << 16


class Mapping(NamedTuple):
    build_id: bytes
    bias: int  # what the loader added to the file's addresses
    is_loaded: bool  # its code is executable at that bias


def find_process_mappings(pid: int) -> list[Mapping]:
    headers, code_ranges = [], []
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps, open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for line in maps:
                extent, permissions, offset, _, inode = line.split()[:5]
                start, end = (int(edge, 16) for edge in extent.split(b"-"))
                if b"x" in permissions:
                    code_ranges.append((start, end))
                if permissions.startswith(b"r") and not int(offset, 16) and int(inode):
                    headers.append((start, _read_memory(memory.fileno(), start, min(end - start, _MAX_HEADER_SIZE))))
    except OSError as error:
        raise AslpError(f"process {pid} cannot be read ({error.strerror})", "check the ID, or run as root") from error
    return _identify_mappings(headers, code_ranges)


def find_core_mappings(path: StrPath) -> list[Mapping]:
    """Return the ELF files in the core at `path`. By default the kernel dumps the first page of each."""
    with add_path_context(path):
        core = ElfFile(read_file(path, limit=None)[0])
        if core.type != c.ET_CORE:
            raise AslpError("not a core file", "name the dump of a crashed process")
        headers = (
            (load.address, core.data[load.offset :][: min(load.filesz, _MAX_HEADER_SIZE)]) for load in core.loads
        )
        return _identify_mappings(
            headers, sorted((load.address, load.end) for load in core.loads if load.flags & c.PF_X)
        )


def _read_memory(descriptor: int, address: int, size: int) -> ByteArray:
    try:
        return np.frombuffer(os.pread(descriptor, size, address), np.uint8)
    except OSError:
        # A device's mapping, or one that was just unmapped.
        return np.zeros(0, np.uint8)


def _identify_mappings(headers: Iterable[tuple[int, ByteArray]], code_ranges: list[tuple[int, int]]) -> list[Mapping]:
    """Return a mapping for each of `headers` that has a build ID. `code_ranges` must be sorted."""

    def is_executable(address: int) -> bool:
        index = bisect.bisect_right(code_ranges, address, key=lambda code_range: code_range[0])
        return index > 0 and address < code_ranges[index - 1][1]

    mappings = []
    for address, header in headers:
        # Most mappings are not the start of an ELF file.
        with contextlib.suppress(AslpError):
            elf = ElfFile(header)
            if elf.loads and (build_id := read_segment_build_id(elf)):
                bias = address - elf.loads[0].address
                is_loaded = all(is_executable(bias + load.address) for load in elf.loads if load.flags & c.PF_X)
                mappings.append(Mapping(build_id, bias, is_loaded))
    return mappings
