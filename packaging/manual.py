"""Writes the man page."""

from command_line import Command, list_commands

from aslp_rewrite import __version__
from aslp_rewrite.deploy.manifest import MANIFEST_DIRECTORY
from aslp_rewrite.deploy.refresh.configuration import CONFIGURATION_FILE
from aslp_rewrite.deploy.state import SYSTEM_STATE_DIRECTORY

_EXAMPLES = {
    "Build a program in which every function and object can move, permute it, and check the result:": [
        "cc -O2 $(aslp-rewrite flags) -o program *.c",
        "aslp-rewrite program -o permuted",
        "aslp-rewrite verify program permuted",
    ],
    "Show which functions and objects move independently, and how many bits an attacker must guess:": [
        "aslp-rewrite inspect program"
    ],
    "Prepare and strip a program, give it a new layout in place, and restore the stripped file:": [
        "aslp-rewrite prepare program",
        "strip program",
        "aslp-rewrite refresh program",
        "aslp-rewrite restore program",
    ],
    "Give one process a layout of its own, without changing the file:": ["aslp-rewrite run ./program --its-option"],
    "Add original addresses, symbols and source lines to a backtrace:": ["aslp-rewrite locate permuted < crash.log"],
    "Debug a core dump of a program that has been refreshed since:": [
        "aslp-rewrite debuginfo /usr/bin/server --core core -o server.debug",
        "gdb server.debug core",
    ],
}
_CLOSING_SECTIONS = {
    "EXIT STATUS": {
        "0": "The job was done.",
        "1": "A file failed, and was left as it was.",
        "2": "Wrong usage.",
    },
    "ENVIRONMENT": {
        "ASLP_STATE_DIR": f"Where earlier layouts are kept, instead of {SYSTEM_STATE_DIRECTORY} for root "
        "and $XDG_STATE_HOME/aslp-rewrite for others.",
    },
    "FILES": {
        CONFIGURATION_FILE: "More paths to refresh, excludes and tests. Its comments show each setting.",
        MANIFEST_DIRECTORY: "A list of prepared files from each package. dpkg --verify and rpm -V report those files "
        "once they are refreshed; use aslp-rewrite refresh --check for them.",
        "/usr/share/doc/aslp-rewrite": "The full manual.",
    },
}


def render_man_page(date: str) -> str:
    lines = [f'.TH ASLP\\-REWRITE 1 {date} "aslp\\-rewrite {__version__}" "User Commands"', ".nh", ".ad l", ".SH NAME"]
    lines += ["aslp\\-rewrite \\- permute the functions and data of ELF programs and libraries", ".SH SYNOPSIS"]
    for command in list_commands():
        lines += [".HP", _escape_roff(command.usage)]
    for command in list_commands():
        lines += _render_section(command)
    for heading, entries in _CLOSING_SECTIONS.items():
        lines += [f".SH {heading}", *(_render_entry(term, description) for term, description in entries.items())]
    lines.append(".SH EXAMPLES")
    for description, commands in _EXAMPLES.items():
        lines += [".PP", _escape_roff(description), ".PP", ".RS 4", ".nf", *map(_escape_roff, commands), ".fi", ".RE"]
    return "\n".join(lines) + "\n"


def _render_section(command: Command) -> list[str]:
    lines = [f".SH {command.name.upper() or 'DESCRIPTION'}"]
    for paragraph in command.description.strip().split("\n\n"):
        lines += [".PP", _escape_roff(paragraph)]
    for flags, value, _, description in command.options:
        if description and "--help" not in flags:
            lines.append(_render_entry(f"{', '.join(flags)} {value}".strip(), description))
    return lines


def _render_entry(term: str, description: str) -> str:
    return f".TP\n\\fB{_escape_roff(term)}\\fR\n{_escape_roff(description)}"


def _escape_roff(text: str) -> str:
    """Escape `text` for roff, in which a line that starts with a dot or a quote is a request."""
    escaped = text.translate({ord("\\"): "\\e", ord("-"): "\\-", ord("`"): "\\(ga", ord("'"): "\\(aq"})
    return "\n".join(f"\\&{line}" for line in escaped.splitlines())
