"""The errors that callers see. Each prints as one line: the file, the cause and a hint."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

StrPath = str | os.PathLike[str]


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a name from an input cannot drive a terminal or add a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class AslpError(Exception):
    """The operation failed, and no file was changed. The attribute `cure` holds `hint`."""

    def __init__(self, cause: str, hint: str, path: StrPath | None = None) -> None:
        super().__init__(cause, hint, path)
        self.cause, self.cure, self.path = cause, hint, path

    def __str__(self) -> str:
        prefix = "" if self.path is None else f"{os.fspath(self.path)}: "
        return escape_unprintable(f"{prefix}{self.cause}; {self.cure}")


class DamagedError(AslpError):
    """The input contradicts itself or its format."""

    def __init__(self, cause: str, hint: str = "rebuild or reinstall the file", path: StrPath | None = None) -> None:
        super().__init__(cause, hint, path)


class UnsupportedError(AslpError):
    """The input may be valid, but it cannot be permuted safely."""


@contextmanager
def add_path_context(path: StrPath) -> Iterator[None]:
    """Name `path` in any AslpError, OSError or MemoryError inside. Other exceptions are bugs, and pass unchanged."""
    try:
        yield
    except AslpError as error:
        error.path = path if error.path is None else error.path
        raise
    except OSError as error:
        raise AslpError(error.strerror or str(error), _get_hint(error), path) from error
    except MemoryError as error:
        raise AslpError("out of memory", "allow about ten times the file's size", path) from error


def describe_internal_error(error: Exception) -> tuple[str, str]:
    """Return the cause and the hint for an exception that no input should raise, with its source line."""
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    origin = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return f"internal error in {origin} ({type(error).__name__}: {error})", "report this as a bug, with the input"


def _get_hint(error: OSError) -> str:
    import errno

    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "free some space and try again"
    return "check the path and its permissions"
