"""The directory for the state that refreshes persist. Only its owner can read it."""

import os

SYSTEM_STATE_DIRECTORY = "/var/lib/aslp-rewrite"


def get_state_directory() -> str:
    if chosen := os.environ.get("ASLP_STATE_DIR"):
        return chosen
    if os.geteuid() == 0:
        return SYSTEM_STATE_DIRECTORY
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "aslp-rewrite")


def get_history_directory() -> str:
    """The format's version is in the name, so that releases with different formats can share a machine."""
    return os.path.join(get_state_directory(), "history-1")


def make_private_directory(path: str) -> None:
    os.makedirs(path, 0o700, exist_ok=True)
