"""Gives a new file its owner, mode and attributes. A layout is secret, so no step may widen who can read it."""

import contextlib
import errno
import os
import stat

from aslp_rewrite.errors import StrPath

_ACCESS_ACL = "system.posix_acl_access"
_SHARED_READ = stat.S_IRGRP | stat.S_IROTH
_SHARED_SEARCH = stat.S_IXGRP | stat.S_IXOTH


def list_attributes(file: int | StrPath) -> list[str]:
    try:
        return os.listxattr(file)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return []
        raise


def copy_attributes(source: int | str, destination: int) -> None:
    """Make the extended attributes equal. They hold capabilities, ACLs and security labels."""
    remove_access_acl(destination)
    for name in list_attributes(source):
        # These two sign the old contents, and the kernel recomputes them where it can.
        if name not in ("security.ima", "security.evm"):
            os.setxattr(destination, name, os.getxattr(source, name))


def remove_access_acl(descriptor: int) -> None:
    """A new file inherits its directory's default ACL."""
    if _ACCESS_ACL in list_attributes(descriptor):
        os.removexattr(descriptor, _ACCESS_ACL)


def is_world_readable(path: StrPath) -> bool:
    """Whether every user can read the file, through every directory above it. Any ACL counts as a restriction."""
    current, required = os.path.realpath(path), _SHARED_READ
    while os.stat(current).st_mode & required == required and _ACCESS_ACL not in list_attributes(current):
        if current == "/":
            return True
        current, required = os.path.dirname(current), _SHARED_SEARCH
    return False


def inherit_metadata(descriptor: int, path: str, status: os.stat_result) -> None:
    """Give `descriptor` the owner, attributes and mode of `path`, which it replaces in place."""
    with contextlib.suppress(PermissionError):
        os.fchown(descriptor, status.st_uid, status.st_gid)
    mode = _keep_group(descriptor, status, stat.S_IMODE(status.st_mode))
    copy_attributes(path, descriptor)
    os.fchmod(descriptor, _drop_foreign_set_id_bits(mode, status, os.fstat(descriptor)))


def set_output_mode(descriptor: int, source: os.stat_result | int, path: str, replaced: os.stat_result | None) -> None:
    """Give `descriptor` the mode of `source`, limited by the umask and by the file `replaced` at `path`."""
    mode = (source if isinstance(source, int) else stat.S_IMODE(source.st_mode)) & ~_get_umask()
    if replaced:
        # Whoever may read a file can also execute a copy of it.
        allowed = replaced.st_mode | (replaced.st_mode & _SHARED_READ) >> 2 | ~0o077
        mode &= _keep_group(descriptor, replaced, allowed)
        remove_access_acl(descriptor)
        if _ACCESS_ACL in list_attributes(path):
            os.setxattr(descriptor, _ACCESS_ACL, os.getxattr(path, _ACCESS_ACL))
    if not isinstance(source, int):
        mode = _drop_foreign_set_id_bits(mode, source, os.fstat(descriptor))
    os.fchmod(descriptor, mode)


def _get_umask() -> int:
    # No call only reads it. The temporary value is safe for files that other threads create meanwhile.
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def _keep_group(descriptor: int, old: os.stat_result, mode: int) -> int:
    """Give `descriptor` the group of `old`, or else return `mode` with only the access that all users had."""
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.EINVAL):
            raise
        shared = mode & mode >> 3 & 0o007
        return mode & ~0o077 | shared << 3 | shared
    return mode


def _drop_foreign_set_id_bits(mode: int, old: os.stat_result, new: os.stat_result) -> int:
    if new.st_uid != old.st_uid:
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if new.st_gid != old.st_gid:
        mode &= ~stat.S_ISGID
    return mode
