"""The journal in a stage, with which a later run completes a replacement that was interrupted between hard links."""

import json
import os
from typing import NamedTuple

from aslp_rewrite.deploy.refresh.checked_rename import FileIdentity, get_identity, has_identity, rename_if_unchanged
from aslp_rewrite.errors import DamagedError
from aslp_rewrite.util import libc

# The number is the format's version. Both have the same fields, but version 1 exchanged each slot with its name.
_RENAME_JOURNAL, _EXCHANGE_JOURNAL = "plan-2", "plan-1"


class Journal(NamedTuple):
    names: list[str]
    old: FileIdentity
    new: FileIdentity


def get_slot_path(stage: str, index: int) -> str:
    """Return the path in `stage` of the link to the new file that replaces `Journal.names[index]`."""
    return os.path.join(stage, str(index))


def write_journal(stage: str, journal: Journal) -> None:
    with open(os.path.join(stage, _RENAME_JOURNAL), "x", encoding="ascii") as file:
        json.dump([journal.names, _serialize_identity(journal.old), _serialize_identity(journal.new)], file)
        file.flush()
        os.fsync(file.fileno())


def _serialize_identity(identity: FileIdentity) -> list[int]:
    return [identity.inode, identity.size, identity.modified, identity.mode, identity.user, identity.group]


def read_interrupted_names(stage: str) -> list[str]:
    """Return the names that `replay_journal` may change."""
    journal = _read_exchange_journal(stage) or _read_started_journal(stage)
    return journal.names if journal else []


def replay_journal(stage: str) -> None:
    """Make the names in the journal of `stage` share one inode again. A name that has since been upgraded stays."""
    if journal := _read_started_journal(stage):
        for index, name in enumerate(journal.names):
            if os.path.lexists(slot := get_slot_path(stage, index)):
                rename_if_unchanged(slot, name, journal.old)
    elif journal := _read_exchange_journal(stage):
        slots = [get_slot_path(stage, index) for index in range(len(journal.names))]
        if not all(has_identity(slot, journal.old) for slot in slots):
            for name, slot in zip(journal.names, slots, strict=True):
                _undo_exchange(name, slot, journal.new)


def remove_journal(stage: str) -> None:
    """Call this before removing any slot, since a missing slot marks a completed rename."""
    for name in {_RENAME_JOURNAL, _EXCHANGE_JOURNAL}.intersection(os.listdir(stage)):
        os.unlink(os.path.join(stage, name))


def _undo_exchange(name: str, slot: str, new: FileIdentity) -> None:
    """Exchange `name` and `slot` back if `name` still has the identity `new`. `slot` may hold an upgrade."""
    if has_identity(name, new) and os.path.lexists(slot):
        libc.exchange_paths(slot, name)
        if get_identity(os.lstat(slot)) != new:
            libc.exchange_paths(slot, name)


def _read_started_journal(stage: str) -> Journal | None:
    return None if os.path.lexists(get_slot_path(stage, 0)) else _read_journal(os.path.join(stage, _RENAME_JOURNAL))


def _read_exchange_journal(stage: str) -> Journal | None:
    return _read_journal(os.path.join(stage, _EXCHANGE_JOURNAL))


def _read_journal(path: str) -> Journal | None:
    """Return None for a missing or truncated journal, since no name is replaced before it is complete."""
    try:
        with open(path, encoding="ascii") as file:
            fields = json.load(file)
    except (FileNotFoundError, ValueError):
        return None
    match fields:
        case [[*names], [*old], [*new]] if len(old) == len(new) == len(FileIdentity._fields):
            if all(isinstance(name, str) and os.path.isabs(name) and "\0" not in name for name in names):
                return Journal(names, FileIdentity(*old), FileIdentity(*new))
    raise DamagedError("it is not a list of names and two file identities", "remove its directory", path)
