"""Finds the cases in a corpus directory, and forms their compiler commands."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from aslp_rewrite.errors import AslpError, add_path_context

_C_SUFFIXES, _CXX_SUFFIXES = (".c", ".s", ".S"), (".cc", ".cpp", ".cxx", ".C")
_DIRECTIVE = re.compile(r"\s*//\s*(flags|skip)\s*:(.*)", re.IGNORECASE)
_CXX_DRIVERS = (("gcc", "g++"), ("clang", "clang++"), ("cc", "c++"))


class Case(NamedTuple):
    name: str
    program: Path | None  # already linked
    sources: list[Path]
    flags: list[str]
    skip: list[str]  # flags that it cannot be built with
    is_directory: bool = False  # it is built in its own directory, so that its flags can name files there


def find_cases(directory: Path) -> list[Case]:
    """Return a case for each linked program, source file and directory of source files in `directory`."""
    with add_path_context(directory):
        entries = sorted(directory.resolve().iterdir())
    cases = []
    for entry in entries:
        with add_path_context(entry):
            members = sorted(entry.iterdir()) if entry.is_dir() else [entry]
            sources = [
                path for path in members if path.suffix in _C_SUFFIXES + _CXX_SUFFIXES and not path.name.startswith(".")
            ]
            if sources:
                cases.append(Case(entry.name, None, sources, *_read_directives(sources[0]), entry.is_dir()))
            elif entry.is_file() and _is_program(entry):
                cases.append(Case(entry.name, entry, [], [], []))
    if not cases:
        raise AslpError(
            "it contains no programs", "put C or C++ sources there, or programs linked with -Wl,-q", directory
        )
    return cases


def _is_program(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(17)
    return header[:4] == b"\x7fELF" and header[16:] in (b"\x02", b"\x03") and ".so" not in path.suffixes


def _read_directives(source: Path) -> tuple[list[str], list[str]]:
    """Return the words of the `// flags:` and `// skip:` comments at the top of `source`."""
    directives: dict[str, list[str]] = {"flags": [], "skip": []}
    for number, line in enumerate(source.read_text("utf-8-sig", "surrogateescape").splitlines(), 1):
        if match := _DIRECTIVE.match(line):
            try:
                directives[match[1].lower()] += shlex.split(match[2])
            except ValueError as error:
                raise AslpError(f"line {number} has an unclosed quote", "close it", source) from error
        elif line.strip() and not line.lstrip().startswith("//"):
            break
    return directives["flags"], directives["skip"]


def build_command(case: Case, compiler_command: list[str], output: Path) -> list[str] | None:
    """Return the command that builds `case` into `output`, or None if `case` skips `compiler_command`."""
    compiler, *options = compiler_command
    if set(case.skip) & set(options):
        return None
    if any(source.suffix in _CXX_SUFFIXES for source in case.sources) and "++" not in compiler:
        if "musl" in compiler:
            return None
        c_driver, cxx_driver = next((pair for pair in _CXX_DRIVERS if pair[0] in Path(compiler).name), ("cc", "cc"))
        compiler = cxx_driver.join(compiler.rsplit(c_driver, 1))
    return [compiler, "-O2", "-Wl,-q", *map(str, case.sources), *case.flags, *options, "-o", str(output)]
