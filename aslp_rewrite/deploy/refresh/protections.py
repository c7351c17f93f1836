"""Checks for conditions that forbid replacing a file, or would invalidate its replacement."""

import errno
import fcntl
import os
import struct

from aslp_rewrite.errors import AslpError
from aslp_rewrite.util.permissions import list_attributes

_LONG = struct.calcsize("l")
_FS_IOC_GETFLAGS = 0x80006601 | _LONG << 16
_FS_IMMUTABLE_FL, _FS_APPEND_FL, _FS_VERITY_FL = 0x10, 0x20, 0x100000
EXCLUDE_HINT = "exclude it in refresh.conf"


def require_replaceable(names: list[str], descriptor: int, status: os.stat_result) -> None:
    if (outside := status.st_nlink - len(names)) > 0:
        raise AslpError(f"it has {outside} hard link(s) outside the given paths", f"name them too, or {EXCLUDE_HINT}")
    if os.fstatvfs(descriptor).f_flag & os.ST_RDONLY:
        raise AslpError("it is on a read-only mount", f"make that writable, or {EXCLUDE_HINT}")
    flags = _read_inode_flags(descriptor)
    if flags & _FS_VERITY_FL:
        raise AslpError("fs-verity seals its contents", EXCLUDE_HINT)
    if flags & (_FS_IMMUTABLE_FL | _FS_APPEND_FL):
        raise AslpError("it is immutable or append-only", f"clear that with chattr, or {EXCLUDE_HINT}")
    if {"security.ima", "security.evm"}.intersection(list_attributes(descriptor)):
        raise AslpError("IMA or EVM appraises its contents", EXCLUDE_HINT)
    for directory in dict.fromkeys(map(os.path.dirname, names)):
        _require_mutable_directory(directory)


def require_no_checksum_file(name: str) -> None:
    """Refuse `name` if a .hmac or .chk file is beside it, which a library in FIPS mode checks as it loads."""
    directory, base = os.path.split(name)
    for checksum in (f".{base}.hmac", f"{base}.hmac", f"{base.removesuffix('.so')}.chk"):
        if os.path.exists(os.path.join(directory, checksum)):
            raise AslpError(f"{checksum} contains a checksum of it", EXCLUDE_HINT)


def _require_mutable_directory(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if _read_inode_flags(descriptor) & (_FS_IMMUTABLE_FL | _FS_APPEND_FL):
            raise AslpError(f"{directory} is immutable or append-only", f"clear that with chattr, or {EXCLUDE_HINT}")
    finally:
        os.close(descriptor)


def _read_inode_flags(descriptor: int) -> int:
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, _FS_IOC_GETFLAGS, bytes(_LONG))[:4], "little")
    except OSError as error:
        if error.errno in (errno.ENOTTY, errno.ENOTSUP, errno.EINVAL, errno.ENOSYS):
            return 0
        raise
