"""Replaces an installed file under all its names, so that each name always has a complete program.

The new file is written to a private, locked directory beside the old one: the stage. It is then renamed over the old
file, as a package manager does, so a running process sees its own file as `PATH (deleted)`.
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator

from aslp_rewrite.deploy.refresh.checked_rename import get_identity, has_identity, rename_if_unchanged
from aslp_rewrite.deploy.refresh.journal import (
    Journal,
    get_slot_path,
    read_interrupted_names,
    remove_journal,
    replay_journal,
    write_journal,
)
from aslp_rewrite.deploy.refresh.locks import PackageLock, acquire_flock
from aslp_rewrite.errors import AslpError
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.files import create_private_file, make_temporary_path, write_all
from aslp_rewrite.util.permissions import copy_attributes

_STAGE_NAME = re.compile(r"\.aslp-[0-9a-f]{16}\.stage")
_ATTEMPT_COUNT = 3
# Any user who can read a file can lock it, so that must not stop its refresh.
_FILE_LOCK_TIMEOUT = 1.0


class SupersededError(AslpError):
    """Another program changed the file after it was read, and that change is kept."""

    def __init__(self) -> None:
        super().__init__("another program changed it meanwhile", "try again")


def get_test_copy_path(stage: str) -> str:
    """Return the path for a smoke test's copy. It is beside `stage`, so that $ORIGIN is the program's directory."""
    return f"{stage}.test"


@contextlib.contextmanager
def open_stage(directory: str) -> Iterator[str]:
    for _ in range(_ATTEMPT_COUNT):
        stage = make_temporary_path(directory, "stage")
        os.mkdir(stage, 0o700)
        with _lock_stage(stage) as status:
            # Otherwise another run found it unlocked, and removed it as stale.
            if status:
                try:
                    yield stage
                finally:
                    # After an error between two hard links, the next run needs the stage.
                    if not read_interrupted_names(stage):
                        _remove_stage(stage)
                return
    raise AslpError(f"cannot lock a temporary directory in {directory}", "try again")


def recover_stale_stages(directory: str, package_lock: PackageLock) -> None:
    for name in filter(_STAGE_NAME.fullmatch, os.listdir(directory)):
        stage = os.path.join(directory, name)
        with _lock_stage(stage) as status:
            # Another user's journal is not trusted.
            if status and status.st_uid == os.geteuid():
                if names := read_interrupted_names(stage):
                    with package_lock.acquire(names):
                        replay_journal(stage)
                _remove_stage(stage)


@contextlib.contextmanager
def _lock_stage(stage: str) -> Iterator[os.stat_result | None]:
    """Yield None if the stage is removed, in use or inaccessible."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(stage, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, descriptor)
            status = os.fstat(descriptor) if acquire_flock(descriptor, 0) and os.path.lexists(stage) else None
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            status = None
        yield status


def _remove_stage(stage: str) -> None:
    remove_journal(stage)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(get_test_copy_path(stage))
    shutil.rmtree(stage)


def write_replacement(stage: str, data: ByteArray, old_descriptor: int, status: os.stat_result) -> None:
    with create_private_file(get_slot_path(stage, 0)) as descriptor:
        # In this order: writing and chown clear capabilities and set-id bits.
        write_all(descriptor, data)
        with contextlib.suppress(PermissionError):
            os.fchown(descriptor, status.st_uid, status.st_gid)
        _require_same_owner(os.fstat(descriptor), status)
        copy_attributes(old_descriptor, descriptor)
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
        if os.fstat(descriptor).st_mode != status.st_mode:
            raise AslpError(f"its mode {stat.S_IMODE(status.st_mode):o} cannot be kept", "run this as root")
        os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fsync(descriptor)


def _require_same_owner(new: os.stat_result, old: os.stat_result) -> None:
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        raise AslpError(f"its owner and group {old.st_uid}:{old.st_gid} cannot be kept", "run this as root")


def install_replacement(
    stage: str,
    names: list[str],
    old_descriptor: int,
    status: os.stat_result,
    package_lock: contextlib.AbstractContextManager[None],
) -> None:
    """Rename the new file in `stage` over each of `names`. After the first rename, the journal completes the rest.

    `status` is that of `old_descriptor` before it was read. Raises SupersededError if the file has changed since.
    """
    first_slot, old = get_slot_path(stage, 0), get_identity(status)
    if len(names) > 1:
        _require_renamable(stage, names)
        for index in range(1, len(names)):
            os.link(first_slot, get_slot_path(stage, index))
        write_journal(stage, Journal(names, old, get_identity(os.lstat(first_slot))))
    # NFS cannot lock a descriptor that is open only for reading.
    with contextlib.suppress(OSError):
        acquire_flock(old_descriptor, _FILE_LOCK_TIMEOUT)
    with package_lock:
        current = os.fstat(old_descriptor)
        is_changed = (current.st_ctime_ns, current.st_nlink) != (status.st_ctime_ns, status.st_nlink)
        if is_changed or not all(has_identity(name, old) for name in names):
            raise SupersededError
        try:
            if not rename_if_unchanged(first_slot, names[0], old):
                raise SupersededError
        finally:
            # Also when a signal arrives just after the first rename.
            replay_journal(stage)
    remove_journal(stage)


def _require_renamable(stage: str, names: list[str]) -> None:
    """Raise an error now if renaming from `stage` to any of `names` would fail later."""
    for directory, name in {os.path.dirname(name): name for name in names}.items():
        if not os.access(directory, os.W_OK, effective_ids=True):
            raise AslpError(f"its hard link {name} is in a directory that is not writable", "make that writable")
        # The kernel reports EXDEV for different mounts before it looks for the source.
        with contextlib.suppress(FileNotFoundError):
            os.rename(os.path.join(stage, "absent"), name)
