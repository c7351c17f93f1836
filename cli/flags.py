"""Print the flags of an exact build, in which every data object can move independently.

Use it as: cc $(aslp-rewrite flags) -o program *.c
"""

import argparse

from aslp_rewrite.flags import COMPILE_FLAGS, LINKERS, get_link_flags


def _parse_linker(name: str) -> str:
    """Return the entry of LINKERS for `name`, which may also be a program's name, such as ld.lld."""
    return {"ld": "bfd", "gnu": "bfd"}.get(name.lower(), name.lower().removeprefix("ld."))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--compile", action="store_true", help="only the flags for compiling")
    parser.add_argument("--link", action="store_true", help="only the flags for linking")
    parser.add_argument(
        "--linker", type=_parse_linker, choices=LINKERS, default="bfd", help="default: bfd, which is GNU ld"
    )


def run_subcommand(arguments: argparse.Namespace) -> int:
    print(*(COMPILE_FLAGS if arguments.compile and not arguments.link else get_link_flags(arguments.linker)))
    return 0
