"""Show a file's movable units, the constraints that keep objects adjacent, and the bits that an attacker must guess.

Given the rewritten file too, it also counts the ROP gadgets that survive.
"""

import argparse
import sys

from .json_reports import serialize_inspection
from .printing import open_progress_line, print_json, print_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("rewritten", nargs="?", metavar="REWRITTEN")
    parser.add_argument("--json", action="store_true", help="report as JSON")
    parser.add_argument(
        "--html",
        nargs="?",
        const="-",
        metavar="PAGE",
        help="write an HTML page with images of the layouts, to PAGE or to standard output",
    )


def run_subcommand(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.inspection.report import build_tables, inspect_file

    if arguments.json and arguments.html == "-":
        arguments.usage_error("with --json, --html needs a file name")
    with open_progress_line() as progress:
        inspection = inspect_file(arguments.file, arguments.rewritten, progress=progress)
    if arguments.html:
        from aslp_rewrite.inspection.page import write_page

        destination = sys.stdout.buffer if arguments.html == "-" else arguments.html
        write_page(inspection, destination, [path for path in (arguments.file, arguments.rewritten) if path])
    if arguments.json:
        print_json(serialize_inspection(inspection))
    elif arguments.html != "-":
        for index, table in enumerate(build_tables(inspection)):
            print(end="\n" * bool(index))
            for line in table.format_lines(indent="  "):
                print_line(line)
    return 0
