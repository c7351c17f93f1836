"""The options of a rewrite. No value of them makes the output less correct."""

from collections.abc import Callable
from typing import NamedTuple

MAX_PADDING = 100.0


class Options(NamedTuple):
    padding: float = 2.0
    """Per cent of each permuted section's size that goes to random gaps."""

    spread: int | None = None
    """At most this many bytes of unused addresses around the segments."""


Progress = Callable[[str], None]
"""Called with the name of each step as it starts."""


def ignore_progress(step: str) -> None:
    pass
