"""The environment and signal dispositions that `run` was started with, as cli/launcher.c records them."""

import signal
from typing import NamedTuple

from aslp_rewrite.errors import add_path_context

_SIGNALS_VARIABLE = b"ASLP_IGNORED_SIGNALS"
_SAVED_PREFIX = b"ASLP_SAVED_"
_SIGNALS_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class InheritedState(NamedTuple):
    environment: dict[bytes, bytes]
    ignored_signals: list[bytes]  # decimal numbers

    def restore_signals(self) -> None:
        for number in _SIGNALS_IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_IGN if b"%d" % number in self.ignored_signals else signal.SIG_DFL)


def read_inherited_state() -> InheritedState:
    """Read /proc/self/environ, which lacks the variables that Python and this tool add to os.environ."""
    with add_path_context("/proc/self/environ"), open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    state = InheritedState({}, [])
    for name, equals, value in entries:
        if name == _SIGNALS_VARIABLE:
            state.ignored_signals.extend(value.split(b","))
        elif (name := name.removeprefix(_SAVED_PREFIX)) and equals:
            state.environment.setdefault(name, value)
    return state
