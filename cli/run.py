"""Start a program with a layout that only this launch has.

The layout is made in memory and replaces this process, so the arguments, signals and exit status are the program's.
A program that needs its file's privileges or its own path is refused.
"""

import argparse

from aslp_rewrite.options import Options

from .values import add_layout_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_layout_options(parser)
    parser.usage = "%(prog)s [-h] [--padding PERCENT] [--spread SIZE] PROGRAM [ARGS ...]"
    # One list, since argparse would take a `--` from among the arguments of a separate PROGRAM.
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="PROGRAM [ARGS ...]", help="searched for on PATH")


def run_subcommand(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.deploy.launch import launch_program

    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words or not words[0]:
        arguments.usage_error("name a PROGRAM")
    launch_program(words, Options(arguments.padding, arguments.spread))
