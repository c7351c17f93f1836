"""The earlier layouts of each file, for processes, cores and logs that are older than the file on disk.

Each file has a directory, named by a hash of its path, with a link `file` back to it and one entry for each layout.
storage/history.py defines the format of an entry.
"""

import contextlib
import functools
import glob
import hashlib
import os
import shutil
from collections import defaultdict

from aslp_rewrite.deploy.state import get_history_directory, make_private_directory
from aslp_rewrite.storage.history import (
    HistoryEntry,
    format_build_id,
    format_entry_name,
    hash_map,
    pack_entry,
    parse_entry_name,
    unpack_entry,
)
from aslp_rewrite.util.arrays import ByteArray

RECENT_LAYOUT_COUNT = 16
MAX_LAYOUT_COUNT = 64

_LINK_NAME = "file"


class LayoutHistory:
    """The recorded layouts of one map. A build ID names one layout, so the entries of every path are searched."""

    def __init__(self, packed_map: bytes | ByteArray) -> None:
        self._map_hash = hash_map(packed_map)

    @functools.cached_property
    def _paths_by_build_id(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for directory in glob.iglob(os.path.join(glob.escape(get_history_directory()), "*")):
            with contextlib.suppress(OSError):
                for entry in _list_entries(directory):
                    paths[entry.build_id].append(os.path.join(directory, entry.name))
        return paths

    def load_layout(self, build_id: bytes) -> bytes | None:
        """Return the packed placement, which is empty for the original layout."""
        for path in self._paths_by_build_id.get(format_build_id(build_id), []):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                if (layout := unpack_entry(file.read(), self._map_hash)) is not None:
                    return layout
        return None

    def list_build_ids(self, path: str) -> list[bytes]:
        """Return the build IDs that were recorded for `path`, with any map."""
        with contextlib.suppress(OSError):
            return [bytes.fromhex(entry.build_id) for entry in _list_entries(_get_file_directory(path))]
        return []


def _get_file_directory(path: str) -> str:
    return os.path.join(get_history_directory(), hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32])


def save_layout(path: str, inode: int, build_id: bytes, packed_map: bytes | ByteArray, layout: bytes) -> None:
    """Record the layout of `path` before it is replaced."""
    if not build_id:
        return
    real_path = os.path.realpath(path)
    directory = _get_file_directory(real_path)
    make_private_directory(get_history_directory())
    make_private_directory(directory)
    with contextlib.suppress(FileExistsError):
        os.symlink(real_path, os.path.join(directory, _LINK_NAME))
    entries, build_id_text = _list_entries(directory), format_build_id(build_id)
    name = format_entry_name(entries[0].serial + 1 if entries else 0, inode, build_id)
    descriptor = os.open(os.path.join(directory, name), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with open(descriptor, "wb") as file:
        file.write(pack_entry(hash_map(packed_map), layout))
    # A layout is saved again when its replacement failed, and must not evict the others.
    duplicates = [entry for entry in entries if entry.build_id == build_id_text]
    for entry in duplicates or _find_expired_entries(entries):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(directory, entry.name))


def prune_removed_files() -> None:
    for link in glob.glob(os.path.join(glob.escape(get_history_directory()), "*", _LINK_NAME)):
        if not os.path.exists(link):
            shutil.rmtree(os.path.dirname(link), ignore_errors=True)


def _list_entries(directory: str) -> list[HistoryEntry]:
    """Newest first."""
    return sorted(filter(None, map(parse_entry_name, os.listdir(directory))), reverse=True)


def _find_expired_entries(entries: list[HistoryEntry]) -> list[HistoryEntry]:
    """Return the entries to remove before one more is added."""
    # An inode number is reused only after the last process has closed the file.
    latest = {entry.inode: entry for entry in reversed(entries)}
    old = entries[RECENT_LAYOUT_COUNT - 1 :]
    in_use = [entry for entry in old if latest[entry.inode] == entry and entry.inode in _find_mapped_deleted_inodes()]
    retained = set(in_use[: MAX_LAYOUT_COUNT - RECENT_LAYOUT_COUNT])
    return [entry for entry in old if entry not in retained]


@functools.cache
def _find_mapped_deleted_inodes() -> frozenset[int]:
    """Without device numbers, which btrfs and overlayfs report differently here and in stat."""
    inodes: set[int] = set()
    for maps in glob.iglob("/proc/[0-9]*/maps"):
        with contextlib.suppress(OSError), open(maps, "rb") as file:
            inodes.update(int(line.split()[4]) for line in file if line.endswith(b" (deleted)\n"))
    return frozenset(inodes)
