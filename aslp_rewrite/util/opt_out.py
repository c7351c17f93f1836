"""The extended attribute that makes the kernel series give one program the stock layout."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from aslp_rewrite.errors import AslpError, StrPath, UnsupportedError, add_path_context

# mm/aslp/opt_out.c in kernel/patches reads these.
ATTRIBUTE_NAME = "user.aslp"
ATTRIBUTE_VALUE = b"off"

_ELF_MAGIC = b"\x7fELF"
_ABSENT_ERRNOS = (errno.ENODATA, errno.ENOTSUP)


def has_opt_out(file: StrPath | int) -> bool:
    """`file` is a path or a descriptor."""
    return _read_attribute(file, ATTRIBUTE_NAME) == ATTRIBUTE_VALUE


def write_opt_out(descriptor: int) -> None:
    try:
        os.setxattr(descriptor, ATTRIBUTE_NAME, ATTRIBUTE_VALUE)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        raise UnsupportedError(
            f"its file system cannot store the attribute {ATTRIBUTE_NAME}",
            "use one with user extended attributes, or start the program under `setarch -R`",
        ) from error


def set_opt_out(path: StrPath) -> None:
    """Raises AslpError for a file on which the kernel would ignore the attribute."""
    with _open_regular_file(path) as descriptor:
        _require_elf_file(descriptor)
        if _is_privileged(descriptor):
            raise UnsupportedError(
                f"it is set-id or has file capabilities, so the kernel ignores {ATTRIBUTE_NAME} on it",
                "opt out a copy without those privileges, or set the sysctl vm.aslp to 0",
            )
        write_opt_out(descriptor)


def clear_opt_out(path: StrPath) -> None:
    with _open_regular_file(path) as descriptor:
        if _read_attribute(descriptor, ATTRIBUTE_NAME) is not None:
            os.removexattr(descriptor, ATTRIBUTE_NAME)


def describe_opt_out(path: StrPath) -> str:
    with _open_regular_file(path) as descriptor:
        if not has_opt_out(descriptor):
            return "not opted out"
        return "opted out, but ignored because it is privileged" if _is_privileged(descriptor) else "opted out"


@contextmanager
def _open_regular_file(path: StrPath) -> Iterator[int]:
    with add_path_context(path):
        # O_NONBLOCK, so that opening a FIFO does not block.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise AslpError("not a regular file", "name an ELF program")
            yield descriptor
        finally:
            os.close(descriptor)


def _read_attribute(file: StrPath | int, name: str) -> bytes | None:
    try:
        return os.getxattr(file, name)
    except OSError as error:
        if error.errno in _ABSENT_ERRNOS:
            return None
        raise


def _require_elf_file(descriptor: int) -> None:
    magic = os.pread(descriptor, len(_ELF_MAGIC), 0)
    if magic.startswith(b"#!"):
        raise UnsupportedError("a script, whose layout is that of its interpreter", "name the interpreter's ELF file")
    if magic != _ELF_MAGIC:
        raise UnsupportedError("not an ELF file", "name an ELF program")


def _is_privileged(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    # exec applies S_ISGID only together with S_IXGRP.
    is_set_id = mode & stat.S_ISUID or (mode & stat.S_ISGID and mode & stat.S_IXGRP)
    return bool(is_set_id) or _read_attribute(descriptor, "security.capability") is not None
