"""Make a debug file for a permuted file's layout, from the original's.

The result is a whole program or library with symbols and DWARF, so `gdb OUTPUT CORE` works even after a refresh.
"""

import argparse

from .json_reports import serialize_debug_file
from .printing import print_json, print_line
from .values import add_debug_options, add_report_options, open_debug_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("-o", "--output", required=True, help="the debug file to write")
    add_debug_options(parser)
    add_report_options(parser)


def run_subcommand(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.debug.debuginfo import write_debug_file

    target, source = open_debug_inputs(arguments)
    report = write_debug_file(target, source, arguments.output, arguments.core)
    if arguments.json:
        print_json(serialize_debug_file(report))
    elif not arguments.quiet:
        suffix = "" if source.has_dwarf else ", without DWARF"
        print_line(f"{report.destination}: made from {report.made_from} for build ID {report.build_id}{suffix}")
    return 0
