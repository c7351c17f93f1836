"""Translate addresses of a permuted file to those of the original, with symbol and line where known.

With no ADDRESS, copy a backtrace from standard input and add what is known to each frame of FILE.
"""

import argparse
import re
import sys
from typing import TYPE_CHECKING

from aslp_rewrite.errors import AslpError

from .json_reports import serialize_location
from .printing import print_error, print_json, print_line
from .values import add_debug_options, open_debug_inputs

if TYPE_CHECKING:
    from aslp_rewrite.debug.locate import Location, Locator


def _parse_address(text: str) -> int:
    if not re.fullmatch(r"\+?(0x)?[0-9a-f]{1,16}", text.strip().lower()):
        raise argparse.ArgumentTypeError(f"'{text}' is not a hexadecimal address")
    return int(text, 16)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("addresses", nargs="*", type=_parse_address, metavar="ADDRESS", help="in hexadecimal")
    parser.add_argument("--reverse", action="store_true", help="translate the original's addresses to this layout's")
    add_debug_options(parser)
    parser.add_argument("--json", action="store_true", help="report as JSON")


def run_subcommand(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.debug.locate import Locator

    locator = Locator(*open_debug_inputs(arguments))
    if not arguments.addresses:
        return _filter_input(locator, arguments)
    locations = [
        locator.locate_original(address)
        if arguments.reverse
        else locator.locate_permuted(address - locator.target.bias)
        for address in arguments.addresses
    ]
    if arguments.json:
        print_json([location and serialize_location(location) for location in locations])
    for address, location in zip(arguments.addresses, locations, strict=True):
        if location is None:
            hint = "give an address in the file, or --pid or --core for one in memory"
            print_error(f"{arguments.file}: nothing is at {address:#x}; {hint}")
        elif not arguments.json:
            print_line(_format_location(location, arguments.reverse))
    return int(None in locations)


def _filter_input(locator: "Locator", arguments: argparse.Namespace) -> int:
    from aslp_rewrite.debug.backtrace import BacktraceFilter

    messages: set[str] = set()

    def report_error(error: AslpError) -> None:
        if str(error) not in messages:
            messages.add(str(error))
            print_error(str(error))

    report = []
    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False) as lines:
        for line, locations in BacktraceFilter(locator, arguments.reverse, report_error).filter_lines(lines):
            if arguments.json:
                report += [serialize_location(location) for location in locations]
            else:
                annotations = "".join(f" => {_format_location(location, arguments.reverse)}" for location in locations)
                print_line(line.rstrip().expandtabs() + annotations)
                sys.stdout.flush()
    if arguments.json:
        print_json(report)
    return 1 if messages else 0


def _format_location(location: "Location", reverse: bool) -> str:
    words = [f"{location.permuted if reverse else location.original:#x}"]
    if location.symbol:
        words.append(location.symbol + (f"+{location.offset:#x}" if location.offset else ""))
    if location.source:
        words.append(f"{location.source}:{location.line}")
    return " ".join(words)
