"""System calls that Python's os module lacks, at least where it was built against an old C library, as conda's is."""

import ctypes
import os
import signal

_AT_FDCWD, _RENAME_EXCHANGE, _PR_SET_PDEATHSIG = -100, 2, 1
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


def exchange_paths(first: str, second: str) -> None:
    """Swap what two names refer to, atomically."""
    _check_result(_libc.renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE))


def set_parent_death_signal() -> None:
    _check_result(_libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM)))


def create_memfd(name: bytes, flags: int = 0) -> int:
    return _check_result(_libc.memfd_create(name, flags | _MFD_CLOEXEC))


def open_inotify() -> int:
    return _check_result(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def add_watch(inotify: int, path: str, mask: int) -> int:
    return _check_result(_libc.inotify_add_watch(inotify, os.fsencode(path), mask))


def remove_watch(inotify: int, watch: int) -> None:
    _check_result(_libc.inotify_rm_watch(inotify, watch))


def _check_result(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
