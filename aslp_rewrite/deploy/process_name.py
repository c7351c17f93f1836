"""Makes a path that executes a file descriptor under a chosen process name.

Linux names a process after the last component of the path that it executes. A symbolic link NAME to /proc/self/fd/N
gives the name NAME. Nothing can remove the link after the exec, so it stays, and every later launch reuses it.
"""

import contextlib
import glob
import os
import stat

from aslp_rewrite.deploy.self_lookup import REFRESH_HINT
from aslp_rewrite.errors import AslpError

_PARENT_DIRECTORIES = ("/dev/shm", "/tmp", "/run")


def link_descriptor(descriptor: int, name: str) -> str:
    for parent in _PARENT_DIRECTORIES:
        with contextlib.suppress(OSError):
            directory = os.path.join(_get_private_directory(parent), str(descriptor))
            link = os.path.join(directory, name)
            with contextlib.suppress(FileExistsError):
                os.mkdir(directory, 0o700)
            with contextlib.suppress(FileExistsError):
                os.symlink(f"/proc/self/fd/{descriptor}", link)
            return link
    cause = f"none of {', '.join(_PARENT_DIRECTORIES)} is writable, so it cannot keep its process name"
    raise AslpError(cause, f"make one writable, or {REFRESH_HINT}")


def _get_private_directory(parent: str) -> str:
    """Return this user's directory in `parent`. Its name has a random suffix, so that no other user can take it."""
    status = os.stat(parent)
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX:
        raise PermissionError(f"{parent} lacks the sticky bit")
    prefix = f"{parent}/aslp-rewrite-{os.geteuid()}-"
    for path in glob.iglob(prefix + "*"):
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path)
            if status.st_uid == os.geteuid() and status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700:
                return path
    os.mkdir(path := prefix + os.urandom(8).hex(), 0o700)
    return path
