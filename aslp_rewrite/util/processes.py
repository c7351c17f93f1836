"""Runs child processes with an empty standard input, and captures their output."""

import contextlib
import math
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import BinaryIO, NamedTuple

from aslp_rewrite.errors import StrPath
from aslp_rewrite.util import libc

Arguments = Sequence[StrPath | bytes]
Environment = Mapping[str, str] | Mapping[bytes, bytes]

_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 0.0005, 0.02


class ProcessResult(NamedTuple):
    status: int | None  # negative for a signal; None if the process was killed at a limit
    stdout: bytes
    stderr: bytes


class Credentials(NamedTuple):
    """The IDs of a child process. None leaves an ID as this process has it."""

    user_id: int | None = None
    group_id: int | None = None
    extra_group_ids: list[int] | None = None


def run_process(
    command: Arguments,
    *,
    timeout: float | None = None,
    environment: Environment | None = None,
    merge_stderr: bool = False,
) -> ProcessResult:
    """Run a trusted `command` in this process group. Raises OSError if it cannot be started."""
    stderr = subprocess.STDOUT if merge_stderr else subprocess.PIPE
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr, env=environment, timeout=timeout
        )
    except subprocess.TimeoutExpired as error:
        return ProcessResult(None, error.stdout or b"", error.stderr or b"")
    return ProcessResult(result.returncode, result.stdout, result.stderr or b"")


def run_in_new_session(
    command: Arguments,
    *,
    timeout: float,
    directory: StrPath,
    environment: Environment | None = None,
    merge_stderr: bool = False,
    credentials: Credentials | None = None,
    max_output_size: float = math.inf,
    tail_size: int | None = None,
) -> ProcessResult:
    """Run a `command` that may hang or start daemons, and then kill its process group.

    It is also killed after `timeout` seconds, or once it has written `max_output_size` bytes. With `tail_size`, the
    result has only that many final bytes of each stream. Raises OSError if `command` cannot be started.
    """
    credentials = credentials or Credentials()
    # A pipe would stay open as long as any daemon that the command started.
    with open(libc.create_memfd(b"stdout"), "rb") as stdout, open(libc.create_memfd(b"stderr"), "rb") as stderr:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stdout if merge_stderr else stderr,
            cwd=directory,
            env=environment,
            user=credentials.user_id,
            group=credentials.group_id,
            extra_groups=credentials.extra_group_ids,
            start_new_session=True,
        )
        deadline, interval = time.monotonic() + timeout, _MIN_POLL_INTERVAL
        try:
            while not (has_exited := _has_exited(process.pid)):
                if time.monotonic() >= deadline or _get_size(stdout) + _get_size(stderr) >= max_output_size:
                    break
                time.sleep(interval)
                interval = min(2 * interval, _MAX_POLL_INTERVAL)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            status = process.wait()
        return ProcessResult(
            status if has_exited else None, _read_tail(stdout, tail_size), _read_tail(stderr, tail_size)
        )


def _has_exited(pid: int) -> bool:
    """Poll `pid` without reaping it, so that its group's ID cannot be reused before the group is killed."""
    try:
        return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    except ChildProcessError:
        # SIGCHLD is ignored, so the kernel has reaped it.
        return True


def _get_size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _read_tail(file: BinaryIO, size: int | None) -> bytes:
    file.seek(0 if size is None else max(_get_size(file) - size, 0))
    return file.read(-1 if size is None else size)
