"""Restore each file to its original, byte for byte, in place.

The restore data is stored in the file itself. A file that was never permuted stays as it is.
"""

import argparse

from aslp_rewrite.deploy.refresh.outcome import Outcome, Status

from .batch import add_batch_options, make_batch, report_outcomes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="OUT", help="write one file's original here instead")
    parser.add_argument("--all", action="store_true", help="every file in the manifests and the configuration's paths")
    add_batch_options(parser)


def run_subcommand(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.api import restore
    from aslp_rewrite.deploy.refresh.batch import restore_files

    if bool(arguments.paths) == arguments.all:
        arguments.usage_error("give either PATH or --all")
    if arguments.output is None:
        batch = make_batch(arguments, needs_configuration=arguments.all)
        return report_outcomes(restore_files(batch), Status.RESTORED, arguments)
    if len(arguments.paths) != 1 or not arguments.output:
        arguments.usage_error("-o takes one file to read and one to write")
    restore(arguments.paths[0], arguments.output)
    return report_outcomes(iter([Outcome(arguments.output, Status.RESTORED)]), Status.RESTORED, arguments)
