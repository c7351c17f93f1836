"""Errors that name the record of a debug section in which they arose."""

from collections.abc import Iterator
from contextlib import contextmanager

from aslp_rewrite.errors import DamagedError, UnsupportedError


def make_unsupported_error(feature: str) -> UnsupportedError:
    return UnsupportedError(f"{feature} is not supported", "use --strip-debug")


@contextmanager
def add_record_context(section: str, offset: int) -> Iterator[None]:
    try:
        yield
    except (DamagedError, UnsupportedError) as error:
        raise type(error)(f"{section}+{offset:#x}: {error.cause}", error.cure) from error


def require_offset(field: str, offset: int, section: str, section_size: int) -> None:
    """An offset may equal the size, where an empty table ends its section."""
    if not 0 <= offset <= section_size:
        raise DamagedError(f"{field}={offset:#x} is outside {section}, whose size is {section_size:#x}")
