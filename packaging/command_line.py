"""The commands and their options, read from the parsers, for the man page and the completions."""

import argparse
from typing import NamedTuple

from aslp_rewrite.cli.main import COMMANDS, build_parser


class Option(NamedTuple):
    flags: list[str]  # none for an operand
    value: str  # its metavar; empty if it takes no value
    choices: list[str]
    help: str


class Command(NamedTuple):
    name: str  # empty for a plain rewrite
    summary: str
    usage: str
    description: str
    options: list[Option]


def list_commands() -> list[Command]:
    return [_describe_command(name, summary) for name, summary in {"": "rewrite one file", **COMMANDS}.items()]


def _describe_command(name: str, summary: str) -> Command:
    parser = build_parser(name or "rewrite")
    usage = " ".join(parser.format_usage().split()[1:])
    options = [_describe_option(action) for action in parser._actions if action.help != argparse.SUPPRESS]
    return Command(name, summary, usage, parser.description or "", options)


def _describe_option(action: argparse.Action) -> Option:
    choices = [str(choice) for choice in action.choices or []]
    value = "" if action.nargs == 0 else str(action.metavar or "|".join(choices) or action.dest.upper())
    return Option(list(action.option_strings), value, choices, (action.help or "") % vars(action))
