"""Output functions that the subcommands share."""

import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from aslp_rewrite.errors import escape_unprintable
from aslp_rewrite.options import Progress

PROGRAM = "aslp-rewrite"

_PROGRESS_DELAY = 0.3
_ERASE_LINE = "\r\x1b[K"


def prepare_standard_streams() -> None:
    """Reserve each closed standard descriptor, so that no file gets its number, and make all text encodable."""
    # Using a closed stdin or stdout fails with EBADF. The descriptors close again on exec.
    for name, mode, flags in (("stdin", "r", os.O_WRONLY), ("stdout", "w", os.O_RDONLY), ("stderr", "w", os.O_WRONLY)):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_error(message: str) -> None:
    print(f"{PROGRAM}: {escape_unprintable(message)}", file=sys.stderr)


def print_line(line: str) -> None:
    print(escape_unprintable(line))


def print_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2))


@contextmanager
def open_progress_line(enabled: bool = True) -> Iterator[Progress]:
    """Yield a callback that shows the current step on a terminal, after `_PROGRESS_DELAY` seconds."""
    started, shown = time.monotonic(), False

    def show_step(step: str) -> None:
        nonlocal shown
        if enabled and sys.stderr.isatty() and time.monotonic() - started > _PROGRESS_DELAY:
            shown = True
            print(f"{_ERASE_LINE}{escape_unprintable(step)}...", end="", file=sys.stderr, flush=True)

    try:
        yield show_step
    finally:
        if shown:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
