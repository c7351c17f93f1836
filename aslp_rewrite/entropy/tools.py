"""Running the programs that a measurement needs."""

from collections.abc import Sequence

from aslp_rewrite.errors import AslpError, StrPath
from aslp_rewrite.util.processes import run_process


def run_tool(command: Sequence[StrPath], hint: str, timeout: float | None = None) -> tuple[int | None, str]:
    """Return the status of `command`, or None on timeout, and all its output. `hint` is for a failure to start it."""
    try:
        status, output, _ = run_process(command, timeout=timeout, merge_stderr=True)
    except OSError as error:
        raise AslpError(f"cannot run {command[0]}: {error.strerror}", hint) from error
    # A serial console ends its lines with CR LF.
    return status, output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def find_error_line(output: str) -> str:
    """The first line that reports a failure, or else the last line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["no output"]
    markers = ("error", "cannot", "failed", "panic")
    return next((line for line in lines if any(marker in line.lower() for marker in markers)), lines[-1])
