"""Keeps package managers and other refreshes from replacing a file at the same time."""

import contextlib
import fcntl
import os
import shutil
import struct
import time
from collections.abc import Callable, Iterator

from aslp_rewrite.deploy.refresh.package_database import get_dpkg_directory, read_package_checksums
from aslp_rewrite.errors import AslpError
from aslp_rewrite.util.processes import run_process

_POLL_INTERVAL = 0.05
_FLOCK = struct.Struct(
    "hhqqi4x" if struct.calcsize("P") == 8 else "=hhqqi"
)  # struct flock: type, whence, start, length, pid


def wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_INTERVAL)
    return True


def acquire_flock(descriptor: int, timeout: float) -> bool:
    def try_flock() -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    return wait_until(try_flock, timeout)


class PackageLock:
    """The fcntl locks of dpkg and rpm, which they hold for writing while they install.

    They are taken for reading, which workers can share and a read-only /var allows, and only around renames, since dpkg
    fails if it finds them taken. `timeout` is the total that one process waits.
    """

    def __init__(self, timeout: float) -> None:
        self._remaining_timeout = timeout
        self._paths = [os.path.join(get_dpkg_directory(), name) for name in ("lock-frontend", "lock")]
        if os.geteuid() == 0 and shutil.which("rpm"):
            result = run_process(["rpm", "--eval", "%{?_rpmlock_path}"])
            self._paths.append(os.fsdecode(result.stdout).strip())
        # A package manager installs nothing while it waits for the script, trigger or hook that started this process.
        self.is_held_by_caller = any(map(_is_caller, filter(None, map(_find_writer, self._paths))))

    @contextlib.contextmanager
    def acquire(self, names: list[str], is_in_manifest: bool = False) -> Iterator[None]:
        """Hold the locks while `names` are replaced. A file that belongs to no package does not wait for them."""
        with contextlib.ExitStack() as stack:
            if self._try_acquire(stack) and (is_in_manifest or read_package_checksums(names)):
                started = time.monotonic()
                wait_until(lambda: not self._try_acquire(stack), self._remaining_timeout)
                self._remaining_timeout -= time.monotonic() - started
                if cause := self._try_acquire(stack):
                    raise AslpError(cause, "try again when the package manager has finished")
            yield

    def _try_acquire(self, stack: contextlib.ExitStack) -> str:
        """Take every lock onto `stack` and return "", or take none and return the cause."""
        stack.close()
        for path in [] if self.is_held_by_caller else self._paths:
            if (descriptor := stack.enter_context(_open_lock_file(path))) is not None:
                try:
                    fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except (BlockingIOError, PermissionError):
                    stack.close()
                    return f"a package manager holds {path}"
        return ""


@contextlib.contextmanager
def _open_lock_file(path: str) -> Iterator[int | None]:
    """Yield None if that package manager is absent, or manages files that this user cannot replace."""
    with contextlib.ExitStack() as stack:
        descriptor = None
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
        yield descriptor


def _find_writer(path: str) -> int:
    """Return the ID of the process that holds a write lock on `path`, or 0."""
    with _open_lock_file(path) as descriptor:
        if descriptor is None:
            return 0
        query = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
        lock_type, *_, pid = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, query))
    return 0 if lock_type == fcntl.F_UNLCK else max(int(pid), 0)


def _is_caller(pid: int) -> bool:
    """Return whether `pid` is an ancestor of this process or, in a chroot without /proc, in the same session."""
    ancestor = os.getppid()
    with contextlib.suppress(OSError):
        if not os.path.exists("/proc/self"):
            return os.getsid(pid) == os.getsid(0)
        while ancestor not in (0, pid):
            with open(f"/proc/{ancestor}/stat", "rb") as file:
                ancestor = int(file.read().rpartition(b")")[2].split()[1])
    return ancestor == pid
