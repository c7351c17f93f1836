"""Decides which layout a query is about: the file's, or an earlier one that a process, core or build ID names."""

import contextlib
import os
from typing import NamedTuple

import numpy as np

from aslp_rewrite.debug.memory import Mapping, find_core_mappings, find_process_mappings
from aslp_rewrite.deploy.history import LayoutHistory
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import read_build_id
from aslp_rewrite.errors import AslpError, StrPath, add_path_context
from aslp_rewrite.model.rewrite_map import Layout
from aslp_rewrite.prepared_file import PreparedFile, open_stored
from aslp_rewrite.util.files import read_file

UNKNOWN_LAYOUT_HINT = "run as the user who refreshes it, or name the copy that ran"


class LayoutChoice(NamedTuple):
    """At most one field is set. With none, the query is about the file as it is on disk."""

    pid: int | None = None
    core: StrPath | None = None
    build_id: bytes | None = None


class KnownLayouts:
    """The layouts of one file, by build ID."""

    def __init__(self, path: str, file: PreparedFile) -> None:
        self._path, self._file, self._history = path, file, LayoutHistory(file.stored.map)
        current_id = read_build_id(file.elf)
        self.original_build_id = (
            bytes.fromhex(file.stored.codec.unpack_restore_summary(file.stored.restore_data).build_id)
            if file.is_permuted
            else current_id
        )
        self._layouts = {self.original_build_id: file.rewrite_map.linked, current_id: file.layout}

    def add_running_program(self, pid: int) -> None:
        """/proc/PID/exe stays readable after its file is replaced, and `run` keeps a layout nowhere else."""
        with contextlib.suppress(AslpError, OSError):
            running = open_stored(ElfFile(read_file(f"/proc/{pid}/exe")[0]))
            if running and np.array_equal(running.stored.map, self._file.stored.map):
                self._layouts.setdefault(read_build_id(running.elf), running.layout)

    def find_layout(self, layout_id: bytes) -> Layout | None:
        if not layout_id:
            return None
        if layout_id not in self._layouts and (packed := self._history.load_layout(layout_id)) is not None:
            self._layouts[layout_id] = self._file.stored.codec.unpack_layout(
                np.frombuffer(packed, np.uint8), self._file.rewrite_map
            )
        return self._layouts.get(layout_id)

    def list_earlier_build_ids(self) -> list[bytes]:
        return self._history.list_build_ids(self._path)


class DebugTarget(NamedTuple):
    path: str
    file: PreparedFile  # as it is on disk
    layouts: KnownLayouts
    layout: Layout  # the layout that the query is about
    build_id: bytes
    bias: int = 0
    is_layout_explicit: bool = False


def open_debug_target(path: StrPath, choice: LayoutChoice) -> DebugTarget:
    with add_path_context(path):
        file = open_stored(ElfFile(read_file(path)[0]))
        if file is None:
            raise AslpError("it has no map, so it was never permuted", "use addr2line or gdb on it as it is")
        layouts = KnownLayouts(os.fspath(path), file)
        target = DebugTarget(os.fspath(path), file, layouts, file.layout, read_build_id(file.elf))
        if choice == LayoutChoice():
            return target
        if not target.build_id:
            raise AslpError("it has no build ID, so its layouts cannot be identified", "link it with -Wl,--build-id")
        mapping = Mapping(choice.build_id, 0, True) if choice.build_id else _find_mapping(layouts, choice)
        layout = layouts.find_layout(mapping.build_id)
        if layout is None:
            raise AslpError(f"no known layout of it has the build ID {mapping.build_id.hex()}", UNKNOWN_LAYOUT_HINT)
    return target._replace(layout=layout, build_id=mapping.build_id, bias=mapping.bias, is_layout_explicit=True)


def _find_mapping(layouts: KnownLayouts, choice: LayoutChoice) -> Mapping:
    if choice.core is not None:
        description, mappings = "the core", find_core_mappings(choice.core)
    else:
        assert choice.pid is not None
        layouts.add_running_program(choice.pid)
        description, mappings = f"process {choice.pid}", find_process_mappings(choice.pid)
    mappings = [mapping for mapping in mappings if layouts.find_layout(mapping.build_id)]
    # A process may also map the file as data, to read its own symbols. A core from gdb may omit the code.
    mappings = [mapping for mapping in mappings if mapping.is_loaded] or mappings
    if not mappings:
        raise AslpError(f"{description} has no layout of it that is still known", UNKNOWN_LAYOUT_HINT)
    if len(build_ids := sorted({mapping.build_id.hex() for mapping in mappings})) > 1:
        cause = f"{description} has several layouts of it, with the build IDs {', '.join(build_ids)}"
        raise AslpError(cause, "choose one with --build-id")
    return mappings[0]
