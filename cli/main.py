"""Selects the subcommand, and converts an error to one line and an exit status."""

import argparse
import contextlib
import errno
import gc
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from aslp_rewrite import __version__
from aslp_rewrite.errors import AslpError, describe_internal_error

from .printing import PROGRAM, prepare_standard_streams, print_error

COMMANDS = {
    "flags": "print the flags of an exact build",
    "verify": "check an output against its original, or test a directory of programs",
    "inspect": "show the movable units, their constraints, and the bits that an attacker must guess",
    "prepare": "store the map in a file, so that it can be stripped and distributed",
    "refresh": "give installed files a new layout",
    "restore": "rebuild the original file from a permuted one",
    "run": "give one launch of a program its own layout",
    "locate": "translate addresses to those of the original file",
    "debuginfo": "make a debug file for a permuted file",
    "entropy": "measure how well a kernel randomises addresses",
    "optout": "make a kernel with the ASLP series give a program the stock layout",
}
_FAILURE, _WRONG_USAGE, _SIGNALLED = 1, 2, 128
# No word of a real command line has a NUL byte, so these cannot collide with one.
_END_OF_OPTIONS, _OPERAND_MARK = "--\0", "\0"


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print_error(f"{message.replace(_OPERAND_MARK, '')}; see `{self.prog} --help`")
        sys.exit(_WRONG_USAGE)


def build_parser(command: str) -> argparse.ArgumentParser:
    """Only the chosen subcommand is imported."""
    module = importlib.import_module(f"{__package__}.{command}")
    name = f"{PROGRAM} {command}" if command in COMMANDS else PROGRAM
    parser = _ArgumentParser(
        name, description=module.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    if command not in COMMANDS:
        parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
        rows = "".join(f"\n  {name:<10} {summary}" for name, summary in COMMANDS.items())
        parser.epilog = f"other commands ({PROGRAM} COMMAND --help):{rows}"
    module.add_arguments(parser)
    parser.set_defaults(run=module.run_subcommand, usage_error=parser.error)
    return parser


def parse_arguments(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """Parse `words`, allowing options between operands unless the remaining words belong to another program."""
    if any(action.nargs in (argparse.REMAINDER, argparse.PARSER) for action in parser._actions):
        return parser.parse_args(words)
    if "--" in words:
        # parse_intermixed_args drops `--` after its first pass, and then reads the operands as options.
        index = words.index("--")
        words = [*words[:index], _END_OF_OPTIONS, *(_OPERAND_MARK + word for word in words[index + 1 :])]
        parser.add_argument(_END_OF_OPTIONS, action="store_true", help=argparse.SUPPRESS)
        for action in parser._actions:
            if not action.option_strings:
                action.type = partial(_convert_operand, action.type or str)
    return parser.parse_intermixed_args(words)


def _convert_operand(convert: Any, word: str) -> Any:
    return convert(word.removeprefix(_OPERAND_MARK))


def _describe_unknown_command(words: Sequence[str]) -> str | None:
    """Return a usage message if `words[0]` is neither a command nor plausibly the INPUT of a rewrite."""
    if not words or not re.fullmatch(r"\w[\w-]*", words[0]) or words[0] in COMMANDS or os.path.lexists(words[0]):
        return None
    has_second_operand = len(words) > 1 and not words[1].startswith("-")
    if not has_second_operand and any(word.startswith(("-o", "--output")) for word in words):
        return None
    import difflib

    matches = difflib.get_close_matches(words[0].lower(), [*COMMANDS, "rewrite"], n=1)
    if not matches:
        hint = f"see `{PROGRAM} --help`"
    elif matches == ["rewrite"]:
        hint = f"to rewrite a file, use `{PROGRAM} INPUT -o OUTPUT`"
    else:
        hint = f"did you mean `{PROGRAM} {matches[0]}`?"
    return f"'{words[0]}' is neither a command nor a file; {hint}"


def run_command(words: Sequence[str]) -> int:
    if message := _describe_unknown_command(words):
        print_error(message)
        return _WRONG_USAGE
    command, rest = (words[0], words[1:]) if words and words[0] in COMMANDS else ("rewrite", words)
    try:
        arguments = parse_arguments(build_parser(command), rest)
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except AslpError as error:
        print_error(str(error))
    except ModuleNotFoundError as error:
        print_error(f"this job needs the Python module {error.name}; install the full aslp-rewrite package")
    except BrokenPipeError:
        return _SIGNALLED + signal.SIGPIPE
    except OSError as error:
        if error.errno == errno.EBADF:
            print_error("standard input or output is closed; redirect it to /dev/null instead")
        else:
            print_error(f"{error}; check the path, its permissions and the free space")
    except KeyboardInterrupt:
        print_error("interrupted")
        return _SIGNALLED + signal.SIGINT
    except Exception as error:
        print_error("; ".join(describe_internal_error(error)))
        return os.EX_SOFTWARE
    else:
        return status
    return _FAILURE


def main() -> NoReturn:
    # Nothing here uses BLAS, and starting its threads takes longer than a small rewrite.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    prepare_standard_streams()
    # Unwinding, as after Ctrl-C, is what removes a temporary file.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    status = run_command(sys.argv[1:])
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    # Every file is closed, and tearing the interpreter down would take a tenth of a small rewrite.
    os._exit(status)
