"""The line format that the configuration and the manifests share, with comments and a version."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from aslp_rewrite.errors import AslpError, add_path_context

FORMAT_VERSION = 1


class Line(NamedTuple):
    file: str
    number: int
    text: str

    @property
    def location(self) -> str:
        return f"{self.file}:{self.number}"

    def make_syntax_error(self, cause: str, hint: str) -> AslpError:
        return AslpError(cause, hint, self.location)


def read_lines(path: str) -> Iterator[Line]:
    """Yield the lines that are neither blank nor comments. A file that names no version has version 1."""
    with add_path_context(path), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = [Line(path, number, text.strip()) for number, text in enumerate(file, 1)]
    for line in lines:
        if "\0" in line.text:
            raise line.make_syntax_error("the line contains a NUL byte", "save the file as UTF-8 text")
        if version := re.fullmatch(r"version\s*=\s*([^\s#]*)\s*(#.*)?", line.text, re.IGNORECASE):
            if version[1].strip("\"'") != str(FORMAT_VERSION):
                hint = f"write `version = {FORMAT_VERSION}`, or upgrade aslp-rewrite"
                raise line.make_syntax_error(f"unknown format version '{version[1]}'", hint)
        elif line.text and not line.text.startswith("#"):
            yield line
