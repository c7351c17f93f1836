"""Store the map in each FILE and drop its static relocations, in place.

No address changes, and the same input always gives the same output. The result can be stripped and distributed,
and refreshed later with no symbols.

With --package, FILE is the root of a staged install. Every program and library below it is prepared and listed in
a manifest. One that is refused or excluded gets no map, but is made safe to strip.
"""

import argparse
import re

from aslp_rewrite.errors import AslpError

from .printing import open_progress_line, print_error


def _parse_package(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(\w[\w.+:~-]*)(?:=([/*].*))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is neither NAME nor NAME=/PATTERN")
    return match[1], match[2] or ""


def _parse_pattern(text: str) -> str:
    if not text.startswith(("/", "*")):
        raise argparse.ArgumentTypeError(f"'{text}' can match no installed path, as it starts with neither / nor *")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a program or library linked with -Wl,-q")
    parser.add_argument("-o", "--output", metavar="OUT", help="write one prepared file here instead")
    parser.add_argument(
        "--package",
        action="append",
        type=_parse_package,
        default=[],
        metavar="NAME[=PATTERN]",
        help="write the manifest NAME, of the installed paths that match or else of all the rest; may be repeated",
    )
    parser.add_argument(
        "--exclude",
        action="append",
        type=_parse_pattern,
        default=[],
        metavar="PATTERN",
        help="with --package: installed paths to leave without a map; may be repeated",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="with --package, after stripping: check .dynsym, and refresh each listed file in memory",
    )


def run_subcommand(arguments: argparse.Namespace) -> int:
    if (arguments.exclude or arguments.check) and not arguments.package:
        arguments.usage_error("--exclude and --check need --package")
    if arguments.package and (arguments.output is not None or len(arguments.files) > 1):
        arguments.usage_error("--package takes one directory, and no -o")
    if arguments.output is not None and (len(arguments.files) > 1 or not arguments.output):
        arguments.usage_error("-o takes one file to read and one to write")
    return _prepare_package(arguments) if arguments.package else _prepare_files(arguments.files, arguments.output)


def _prepare_files(files: list[str], output: str | None) -> int:
    from aslp_rewrite.api import prepare
    from aslp_rewrite.deploy.hard_links import group_hard_links, prepare_hard_links

    status = 0
    for names in group_hard_links(files):
        try:
            with open_progress_line() as progress:
                if output is None:
                    prepare_hard_links(names, progress)
                else:
                    prepare(names[0], output, progress=progress)
        except AslpError as error:
            print_error(str(error))
            status = 1
    return status


def _prepare_package(arguments: argparse.Namespace) -> int:
    from aslp_rewrite.deploy.package_build import Package, check_tree, prepare_tree

    root, packages = arguments.files[0], [Package(*package) for package in arguments.package]
    if not arguments.check:
        for refusal in prepare_tree(root, packages, arguments.exclude):
            print_error(f"warning: packaged without a map: {refusal}")
        return 0
    errors = list(check_tree(root, packages))
    for error in errors:
        print_error(str(error))
    return 1 if errors else 0
