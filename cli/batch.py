"""The options and the log that refresh and restore share."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from aslp_rewrite.deploy.manifest import MANIFEST_DIRECTORY
from aslp_rewrite.deploy.refresh.configuration import CONFIGURATION_FILE, Configuration, read_configuration
from aslp_rewrite.deploy.refresh.outcome import Outcome, Status

from .json_reports import serialize_batch
from .printing import print_error, print_json, print_line
from .values import add_report_options, parse_positive_integer

if TYPE_CHECKING:
    from aslp_rewrite.deploy.refresh.batch import Batch

_JOURNAL_ERROR, _JOURNAL_WARNING = "<3>", "<4>"


def add_batch_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a file, or a directory to search")
    parser.add_argument("--config", metavar="FILE", help=f"default: {CONFIGURATION_FILE}")
    parser.add_argument(
        "--manifests", metavar="PATH", help=f"a manifest, or a directory of them (default: {MANIFEST_DIRECTORY})"
    )
    parser.add_argument(
        "-j",
        "--jobs",
        type=parse_positive_integer,
        metavar="COUNT",
        help="worker processes (default: one for each core)",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print a line for every file")
    add_report_options(parser)


def make_batch(arguments: argparse.Namespace, needs_configuration: bool = True) -> "Batch":
    from aslp_rewrite.deploy.refresh.batch import Batch

    if "" in arguments.paths:
        arguments.usage_error("a PATH is empty")
    if arguments.paths and arguments.manifests:
        arguments.usage_error("give either PATH or --manifests")
    configuration = read_configuration(arguments.config) if needs_configuration else Configuration()
    return Batch(arguments.paths, configuration, arguments.manifests, arguments.jobs or len(os.sched_getaffinity(0)))


def report_outcomes(outcomes: Iterator[Outcome], success_status: Status, arguments: argparse.Namespace) -> int:
    """Log each of `outcomes` as it arrives, print the totals, and return the exit status."""
    all_outcomes = []
    for outcome in outcomes:
        all_outcomes.append(outcome)
        _log_outcome(outcome, arguments)
    counts = Counter(outcome.status for outcome in all_outcomes)
    totals = {status: counts[status] for status in (success_status, Status.SKIPPED, Status.FAILED)}
    if arguments.json:
        print_json(serialize_batch(totals, all_outcomes))
    elif not arguments.quiet:
        print_line(", ".join(f"{status}: {count}" for status, count in totals.items()))
    return 1 if counts[Status.FAILED] else 0


def _log_outcome(outcome: Outcome, arguments: argparse.Namespace) -> None:
    path, status, reason = outcome
    if reason and status != Status.SKIPPED:
        log_message(f"{path}: {reason}", is_error=status == Status.FAILED)
    is_always_printed = status == Status.WOULD_REFRESH or (status == Status.SKIPPED and arguments.paths)
    if (arguments.verbose or is_always_printed) and status != Status.FAILED and not (arguments.json or arguments.quiet):
        print_line(f"{path}: {status}" + (f": {reason}" if status == Status.SKIPPED else ""))


def log_message(message: str, is_error: bool) -> None:
    if _is_stderr_journal():
        sys.stderr.write(_JOURNAL_ERROR if is_error else _JOURNAL_WARNING)
    print_error(message)


def _is_stderr_journal() -> bool:
    status = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
