"""Measure how well a kernel randomises addresses.

It launches a small probe many times, on the running system or on each --kernel in QEMU. For every region it
gives log2(range / alignment), an estimate of min-entropy, the bits left once the most correlated other region is
known, chi-squared tests of the high and the low bits, the expected number of guesses, the mean time to break in
at --guess-rate, and the time for a worm with a hit list to reach 500,000 hosts.

Stock beside patched: aslp-rewrite entropy --kernel stock/bzImage --kernel patched/bzImage --plot both.svg
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

from aslp_rewrite import entropy
from aslp_rewrite.util.files import write_report

from .printing import open_progress_line, print_json, print_line
from .values import parse_positive_integer

_MIN_GUESS_RATE, _MAX_GUESS_RATE = 1e-6, 1e15


def _parse_guess_rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not _MIN_GUESS_RATE <= rate <= _MAX_GUESS_RATE:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a number of guesses a second from {_MIN_GUESS_RATE:g} to {_MAX_GUESS_RATE:g}"
        )
    return rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kernel", action="append", default=[], metavar="IMAGE", help="a bzImage to measure in QEMU; may be repeated"
    )
    parser.add_argument("--append", default="", metavar="PARAMETERS", help="boot parameters, such as aslp=off")
    parser.add_argument(
        "--launches", type=parse_positive_integer, default=2000, metavar="COUNT", help="default: %(default)s"
    )
    parser.add_argument("--arch", choices=entropy.ARCHITECTURES, help="of the probe (default: the kernel's)")
    parser.add_argument("--no-pie", action="store_true", help="link the probe at a fixed address")
    parser.add_argument(
        "--guess-rate",
        type=_parse_guess_rate,
        default=entropy.DEFAULT_GUESS_RATE,
        metavar="RATE",
        help="an attacker's guesses a second against one host (default: %(default)g)",
    )
    parser.add_argument("--json", action="store_true", help="report as JSON")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="also draw high against low address bits")


def _check_arguments(arguments: argparse.Namespace) -> None:
    """Wrong usage is reported before the minutes that a measurement can take."""
    if arguments.append and not arguments.kernel:
        arguments.usage_error("--append needs --kernel")
    if arguments.plot and arguments.plot.suffix.lower() != ".svg":
        arguments.usage_error("the plot is SVG, so its name must end in .svg")
    if arguments.plot and not arguments.plot.parent.is_dir():
        arguments.usage_error(f"there is no directory {arguments.plot.parent} for the plot")


def _collect_samples(arguments: argparse.Namespace) -> Iterator[entropy.Samples]:
    probe = arguments.launches, arguments.arch, not arguments.no_pie
    with open_progress_line() as show_step:
        if not arguments.kernel:
            yield entropy.sample_running_system(*probe)
        for image in arguments.kernel:
            show_step(f"measuring {image}")
            yield entropy.sample_kernel(image, *probe, arguments.append)


def run_subcommand(arguments: argparse.Namespace) -> int:
    _check_arguments(arguments)
    reports = [entropy.build_report(samples, arguments.guess_rate) for samples in _collect_samples(arguments)]
    if arguments.json:
        print_json({"systems": [report.to_json() for report in reports]})
    else:
        for line in [line for report in reports for line in ["", *report.format_table()]][1:]:
            print_line(line)
    if arguments.plot:
        write_report(arguments.plot, entropy.render_scatter_plots(reports).encode())
    return 0
