"""Give an ELF program or library a new, random layout.

INPUT must have been linked with -Wl,-q, prepared, or written by this command.
"""

import argparse

from .json_reports import serialize_rewrite
from .printing import PROGRAM, open_progress_line, print_error, print_json, print_line
from .values import add_layout_options, add_report_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT")
    parser.add_argument("-o", "--output", required=True, help="the file to write, which may be INPUT")
    parser.add_argument("--seed", type=int, metavar="N", help="repeat a layout; whoever knows N knows the layout")
    add_layout_options(parser)
    parser.add_argument("--strip-debug", action="store_true", help="leave debug info out instead of rewriting it")
    add_report_options(parser)


def run_subcommand(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.api import rewrite

    with open_progress_line(not arguments.quiet) as progress:
        report = rewrite(
            arguments.input,
            arguments.output,
            arguments.seed,
            padding=arguments.padding,
            spread=arguments.spread,
            strip_debug=arguments.strip_debug,
            progress=progress,
        )
    if arguments.json:
        print_json(serialize_rewrite(report))
    elif not arguments.quiet:
        for notice in report.notices:
            print_error(f"{report.source}: {notice}")
        moved = f"{report.functions:,} functions in {report.code_units:,} units"
        moved += f" and {report.objects:,} data objects in {report.data_units:,} units"
        hint = f"; most objects cannot move independently without an exact build (see `{PROGRAM} flags`)"
        print_line(f"{report.destination}: moved {moved}{hint if 2 * report.data_units < report.objects else ''}")
    return 0
