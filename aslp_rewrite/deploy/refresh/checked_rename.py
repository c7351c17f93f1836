"""Renames a file over another only if that is still the expected one.

Linux has no such call. RENAME_EXCHANGE comes close, but it gives the old file another name, which its running processes
then show in /proc/PID/exe. So this compares and then renames. Package managers are locked out meanwhile, and inotify
shows whether any other program replaced the file between the two calls.
"""

import contextlib
import functools
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from aslp_rewrite.errors import AslpError
from aslp_rewrite.util import libc

_IN_MOVED_FROM, _IN_MOVED_TO, _IN_CREATE, _IN_DELETE = 0x40, 0x80, 0x100, 0x200
_EVENT = struct.Struct("iIII")  # watch, mask, cookie, name length
_READ_SIZE = 1 << 16


class FileIdentity(NamedTuple):
    """The status fields that neither a rename nor a reboot changes."""

    inode: int
    size: int
    modified: int
    mode: int
    user: int
    group: int


class _Event(NamedTuple):
    watch: int
    cookie: int  # equal in the two events of one rename
    name: str


def get_identity(status: os.stat_result) -> FileIdentity:
    return FileIdentity(status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode, status.st_uid, status.st_gid)


def has_identity(path: str, identity: FileIdentity) -> bool:
    try:
        return get_identity(os.lstat(path)) == identity
    except (FileNotFoundError, NotADirectoryError):
        return False


def rename_if_unchanged(source: str, path: str, expected: FileIdentity) -> bool:
    """Return whether `path` had the identity `expected`. `source` must be in a private directory."""
    with _watch_directory(os.path.dirname(source)) as source_watch, _watch_directory(os.path.dirname(path)) as watch:
        if not has_identity(path, expected):
            return False
        os.rename(source, path)
        events = [] if source_watch is None else list(_read_events())
    cookies = [event.cookie for event in events if event.watch == source_watch]
    changes = [event.cookie for event in events if (event.watch, event.name) == (watch, os.path.basename(path))]
    if cookies and changes and changes[0] != cookies[-1]:
        cause = "another program replaced or removed it during the rename, which undid that change"
        raise AslpError(cause, "repeat that change", path)
    return True


@functools.cache
def _get_inotify(pid: int) -> int:
    """Return the inotify descriptor of process `pid`. It is cached, since closing one takes milliseconds."""
    return libc.open_inotify()


@contextlib.contextmanager
def _watch_directory(directory: str) -> Iterator[int | None]:
    """Yield an inotify watch on `directory`, or None at the user's inotify limits, which must not stop a refresh."""
    try:
        inotify = _get_inotify(os.getpid())
        watch = libc.add_watch(inotify, directory, _IN_MOVED_FROM | _IN_MOVED_TO | _IN_CREATE | _IN_DELETE)
    except OSError:
        watch = None
    try:
        yield watch
    finally:
        if watch is not None:
            with contextlib.suppress(OSError):
                libc.remove_watch(inotify, watch)


def _read_events() -> Iterator[_Event]:
    with contextlib.suppress(BlockingIOError):
        while data := os.read(_get_inotify(os.getpid()), _READ_SIZE):
            offset = 0
            while offset < len(data):
                watch, _, cookie, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                yield _Event(watch, cookie, os.fsdecode(data[offset - length : offset].rstrip(b"\0")))
