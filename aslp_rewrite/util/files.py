"""Reads an input by mapping it, and replaces a destination atomically."""

import contextlib
import mmap
import os
import re
import stat
from collections.abc import Iterator

import numpy as np

from aslp_rewrite.errors import AslpError, StrPath, UnsupportedError, add_path_context
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.opt_out import write_opt_out
from aslp_rewrite.util.permissions import inherit_metadata, set_output_mode

MAX_FILE_SIZE = 16 << 30
MAX_SYMLINK_COUNT = 40
TEMPORARY_PREFIX = ".aslp-"
TEMPORARY_FILE_NAME = re.compile(r"\.aslp-[0-9a-f]{16}\.tmp")

_DESCRIPTOR_DIRECTORY = re.compile(r"/proc/\d+(/task/\d+)?/fd")


def map_descriptor(descriptor: int, limit: int | None = MAX_FILE_SIZE) -> ByteArray:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise AslpError("not a regular file", "name a linked ELF program or library")
    if limit and status.st_size > limit:
        raise UnsupportedError(f"larger than the limit of {limit >> 30} GiB", "split off its debug info")
    if not status.st_size:
        return np.zeros(0, np.uint8)
    return np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)


def read_file(path: StrPath, limit: int | None = MAX_FILE_SIZE) -> tuple[ByteArray, os.stat_result]:
    # O_NONBLOCK, so that a FIFO is refused instead of waited for.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return map_descriptor(descriptor, limit), os.fstat(descriptor)
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: ByteArray) -> None:
    rest = data.data
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def write_file(path: StrPath, data: ByteArray, source: os.stat_result | int, opt_out: bool = False) -> None:
    """Replace `path` with `data`. `source` is the status of the file that it was made from, or else a mode."""
    with add_path_context(path):
        target, replaced = _resolve_destination(path)
        with _create_replacement(target) as descriptor:
            write_all(descriptor, data)
            if opt_out:
                write_opt_out(descriptor)
            if replaced and not isinstance(source, int) and os.path.samestat(replaced, source):
                inherit_metadata(descriptor, target, source)
                # It is the only copy, so it must survive a power failure.
                os.fsync(descriptor)
            else:
                set_output_mode(descriptor, source, target, replaced)


def write_report(path: StrPath, contents: bytes) -> None:
    """Replace `path` atomically, or write through it if it cannot be replaced, as with /dev/stdout or a FIFO."""
    with add_path_context(path):
        if _is_replaceable(path):
            write_file(path, np.frombuffer(contents, np.uint8), 0o666)
        else:
            with open(path, "wb") as file:
                file.write(contents)


def _is_replaceable(path: StrPath) -> bool:
    try:
        return os.access(os.path.dirname(_resolve_destination(path)[0]), os.W_OK)
    except AslpError:
        return False


@contextlib.contextmanager
def create_private_file(path: str) -> Iterator[int]:
    """Yield a descriptor for writing `path`, which must not exist and gets mode 0600."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def is_in_place(destination: StrPath, source: os.stat_result) -> bool:
    """Whether writing `destination` replaces the file `source`. Raises AslpError for an invalid `destination`."""
    with add_path_context(destination):
        replaced = _resolve_destination(destination)[1]
    return replaced is not None and os.path.samestat(replaced, source)


def make_temporary_path(directory: str, suffix: str = "tmp") -> str:
    return os.path.join(directory, f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}.{suffix}")


def _resolve_destination(path: StrPath) -> tuple[str, os.stat_result | None]:
    """Return the real path, and the status of the file that is there."""
    target = os.fspath(path)
    for _ in range(MAX_SYMLINK_COUNT):
        directory, name = os.path.split(target)
        if name in ("", ".", ".."):
            raise AslpError("it names a directory", "name a file to write")
        directory = os.path.realpath(directory, strict=True)
        if _DESCRIPTOR_DIRECTORY.fullmatch(directory):
            raise AslpError("it names an open file descriptor, which cannot be replaced", "name a file to write")
        target = os.path.join(directory, name)
        if not os.path.islink(target):
            break
        target = os.path.join(directory, os.readlink(target))
    try:
        replaced = os.stat(path)
    except FileNotFoundError:
        return target, None
    if not stat.S_ISREG(replaced.st_mode):
        raise AslpError("not a regular file", "name a file to write")
    return target, replaced


@contextlib.contextmanager
def _create_replacement(target: str) -> Iterator[int]:
    temporary = make_temporary_path(os.path.dirname(target))
    try:
        with create_private_file(temporary) as descriptor:
            yield descriptor
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
