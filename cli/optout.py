"""Make a kernel with the ASLP series give a program the stock randomised layout.

This sets the extended attribute user.aslp to "off" and leaves the file's contents unchanged. It is for programs
that need fixed address ranges in a way that the kernel cannot recognise, such as through a preloaded
ThreadSanitizer runtime. Child programs do not inherit it, and the kernel ignores it on a set-id program.
"""

import argparse

from aslp_rewrite.errors import AslpError
from aslp_rewrite.util.opt_out import clear_opt_out, describe_opt_out, set_opt_out

from .printing import print_error, print_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PROGRAM", help="an ELF program")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--clear", action="store_true", help="remove the attribute")
    group.add_argument("--show", action="store_true", help="print whether each program has it, and change nothing")


def run_subcommand(arguments: argparse.Namespace) -> int:
    exit_status = 0
    for path in arguments.paths:
        try:
            if arguments.clear:
                clear_opt_out(path)
            elif not arguments.show:
                set_opt_out(path)
            print_line(f"{path}: {describe_opt_out(path)}")
        except AslpError as error:
            print_error(str(error))
            exit_status = 1
    return exit_status
