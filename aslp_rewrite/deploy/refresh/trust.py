"""Resolves paths so that no other user can redirect root.

Once only root can change each step of a path, the path can be used repeatedly without a race.
"""

import errno
import os
import stat

from aslp_rewrite.errors import AslpError, add_path_context
from aslp_rewrite.util.files import MAX_SYMLINK_COUNT

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH  # the group bits also show the most that an ACL grants
_HINT = "make it writable only by root, or run this as its owner"


class UntrustedPathError(AslpError):
    """A user other than root can change what the path refers to."""


def resolve_trusted_path(path: str) -> str:
    """Return the real path of `path`. For root, raises UntrustedPathError if another user could redirect it."""
    if os.geteuid():
        return os.path.realpath(path, strict=True)
    pending = os.path.join("/" if os.path.isabs(path) else os.getcwd(), path).split("/")[::-1]
    directory, link_count = "/", 0
    _require_trusted_directory(directory, os.lstat(directory))
    while pending:
        entry = os.path.normpath(os.path.join(directory, pending.pop()))
        status = os.lstat(entry)
        # In a sticky directory, only an entry's owner can replace it.
        if status.st_uid and os.lstat(directory).st_mode & _OTHERS_WRITE:
            raise UntrustedPathError(f"another user could replace {entry}", _HINT)
        if stat.S_ISLNK(status.st_mode):
            link_count += 1
            if link_count > MAX_SYMLINK_COUNT:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            target = os.readlink(entry)
            pending += target.split("/")[::-1]
            directory = "/" if os.path.isabs(target) else directory
        elif stat.S_ISDIR(status.st_mode):
            _require_trusted_directory(entry, status)
            directory = entry
        elif pending:
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        else:
            return entry
    return directory


def open_real_path(real_path: str) -> int:
    """Open for reading through no symbolic link, so that a user who replaces a directory cannot redirect the open."""
    *directories, name = real_path.split("/")[1:]
    parent = os.open("/", os.O_PATH)
    try:
        for directory in directories:
            parent, previous = os.open(directory, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent), parent
            os.close(previous)
        return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    finally:
        os.close(parent)


def require_trusted_contents(path: str) -> None:
    """For root, raise AslpError if another user could edit the configuration or manifest at `path`."""
    if os.geteuid():
        return
    with add_path_context(path):
        status = os.lstat(resolve_trusted_path(path))
        if status.st_uid or (stat.S_ISREG(status.st_mode) and status.st_mode & _OTHERS_WRITE):
            raise AslpError("another user could edit it", _HINT)


def _require_trusted_directory(directory: str, status: os.stat_result) -> None:
    if status.st_uid or (status.st_mode & _OTHERS_WRITE and not status.st_mode & stat.S_ISVTX):
        raise UntrustedPathError(f"another user could replace the files in {directory}", _HINT)
