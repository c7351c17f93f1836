"""The result of a job for one file."""

from enum import StrEnum
from typing import NamedTuple

from aslp_rewrite.errors import AslpError


class Status(StrEnum):
    REFRESHED = "refreshed"
    WOULD_REFRESH = "would refresh"
    RESTORED = "restored"
    INTACT = "intact"
    SKIPPED = "skipped"
    FAILED = "failed"


class Outcome(NamedTuple):
    path: str
    status: Status
    reason: str = ""  # why it failed or was skipped; otherwise a warning


def make_failure(error: AslpError) -> Outcome:
    return Outcome(str(error.path), Status.FAILED, f"{error.cause}; {error.cure}")
