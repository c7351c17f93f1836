"""Give each prepared file a new layout, in place.

With no PATH it takes the files that packages have listed in their manifests, and the paths in the configuration.
The configuration's excludes and tests always apply. The status is 1 if any file failed or was refused.
"""

import argparse

from aslp_rewrite.deploy.refresh.outcome import Status
from aslp_rewrite.options import Options

from .batch import add_batch_options, log_message, make_batch, report_outcomes
from .values import add_layout_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("-n", "--dry-run", action="store_true", help="make each layout in memory only, and run no test")
    mode.add_argument(
        "--check", action="store_true", help="only restore in memory, and compare with dpkg's or rpm's checksums"
    )
    parser.add_argument("--new", action="store_true", help="only files that still have their original layout")
    add_layout_options(parser)
    add_batch_options(parser)


def run_subcommand(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.deploy.refresh.batch import check_files, refresh_files
    from aslp_rewrite.deploy.refresh.jobs import RefreshOptions

    if arguments.check and arguments.new:
        arguments.usage_error("--new cannot be combined with --check")
    batch = make_batch(arguments)
    for warning in batch.configuration.warnings:
        log_message(warning, is_error=False)
    if arguments.check:
        return report_outcomes(check_files(batch), Status.INTACT, arguments)
    options = RefreshOptions(Options(arguments.padding, arguments.spread), arguments.dry_run, arguments.new)
    success_status = Status.WOULD_REFRESH if arguments.dry_run else Status.REFRESHED
    return report_outcomes(refresh_files(batch, options), success_status, arguments)
