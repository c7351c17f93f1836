"""Argument types, and the options that several subcommands share."""

import argparse
import re
from typing import TYPE_CHECKING

from aslp_rewrite.options import MAX_PADDING, Options

if TYPE_CHECKING:
    from aslp_rewrite.debug.sources import DebugSource
    from aslp_rewrite.debug.target import DebugTarget


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(0x[0-9a-f]{1,16}|[0-9]{1,20}) ?(?:([kmg])i?)?b?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 4096, 64K, 16M or 1G")
    return int(match[1], 16 if "x" in match[1] else 10) << 10 * " kmg".index(match[2] or " ")


def parse_percentage(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?%?", text.strip())
    if not match or float(match[1]) > MAX_PADDING:
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage from 0 to {MAX_PADDING:g}")
    return float(match[1])


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def parse_seconds(text: str) -> float:
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds above 0")
    return float(text)


def parse_build_id(text: str) -> bytes:
    if not re.fullmatch(r"([0-9a-f]{2})+", text.strip().lower()):
        raise argparse.ArgumentTypeError(f"'{text}' is not a hexadecimal build ID")
    return bytes.fromhex(text.strip())


def add_layout_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--padding",
        type=parse_percentage,
        default=Options().padding,
        metavar="PERCENT",
        help="random gaps, as a percentage of each section's size (default: %(default)g)",
    )
    parser.add_argument(
        "--spread",
        type=parse_size,
        metavar="SIZE",
        help="maximum unused address space around the segments, for programs that need nearly all of a 32-bit space",
    )


def add_debug_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--debug-file", metavar="FILE", help="the original's debug file (default: found by build ID)")
    parser.add_argument(
        "--debug-dir", action="append", default=[], metavar="DIR", help="search here before /usr/lib/debug"
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--pid", type=parse_positive_integer, help="use the layout and load address that this process has"
    )
    group.add_argument("--core", help="use the layout and load address that this core has")
    group.add_argument("--build-id", type=parse_build_id, metavar="ID", help="use the layout that had this build ID")


def open_debug_inputs(arguments: argparse.Namespace) -> tuple["DebugTarget", "DebugSource"]:
    from aslp_rewrite.debug.sources import find_debug_source
    from aslp_rewrite.debug.target import LayoutChoice, open_debug_target

    target = open_debug_target(arguments.file, LayoutChoice(arguments.pid, arguments.core, arguments.build_id))
    return target, find_debug_source(target, arguments.debug_file, arguments.debug_dir)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--json", action="store_true", help="report as JSON")
    group.add_argument("-q", "--quiet", action="store_true", help="print only errors")
