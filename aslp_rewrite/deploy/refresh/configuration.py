"""The administrator's settings: more paths to refresh, files to exclude, and tests. See docs/deployment.md."""

import os
import re
import shlex
from dataclasses import dataclass, field

from aslp_rewrite.deploy.lines import Line, read_lines
from aslp_rewrite.deploy.refresh.patterns import PathSet, expand_braces, find_matches
from aslp_rewrite.deploy.refresh.trust import require_trusted_contents
from aslp_rewrite.errors import add_path_context

CONFIGURATION_FILE = "/etc/aslp-rewrite/refresh.conf"
FILE_VARIABLE = "ASLP_FILE"

_TEST_KEYS = ("test", "test-user", "test-timeout")
_KEYS = ("path", "exclude", *_TEST_KEYS)


@dataclass(frozen=True)
class SmokeTest:
    """A command that must succeed before a new layout is installed."""

    files: PathSet
    command: str
    user: str | None
    timeout: int


@dataclass
class Configuration:
    paths: list[str] = field(default_factory=list)  # each must be a directory or have a map
    wildcard_matches: list[str] = field(default_factory=list)  # of `path`, which may be any files
    excluded: PathSet = field(default_factory=PathSet)
    smoke_tests: list[SmokeTest] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


_Section = tuple[Line, dict[str, Line]]  # the heading, and each key's line with only its value as text


def read_configuration(path: str | None) -> Configuration:
    """Parse the file at `path`, or if that is None, CONFIGURATION_FILE, which may be missing."""
    configuration = Configuration()
    if path is None and not os.path.lexists(CONFIGURATION_FILE):
        return configuration
    path = CONFIGURATION_FILE if path is None else path
    require_trusted_contents(path)
    values, sections = _parse_lines(path)
    for pattern in (pattern for value in values["path"] for pattern in _parse_patterns(value)):
        matches = find_matches(pattern, include_hidden=False)
        if matches in ([], [pattern]):
            configuration.paths.append(pattern)
        else:
            configuration.wildcard_matches += matches
    configuration.excluded = _match_patterns(values["exclude"], configuration.warnings)
    configuration.smoke_tests = [_parse_smoke_test(*section, configuration.warnings) for section in sections]
    return configuration


def _parse_lines(path: str) -> tuple[dict[str, list[Line]], list[_Section]]:
    values: dict[str, list[Line]] = {"path": [], "exclude": []}
    sections: list[_Section] = []
    for line in read_lines(path):
        if heading := re.fullmatch(r"\[(.*)\]", _strip_comment(line)):
            sections.append((line._replace(text=heading[1]), {}))
            continue
        key, value = _parse_setting(line)
        if key in values:
            values[key].append(value)
        elif not sections:
            raise line.make_syntax_error(
                f"{key} belongs to no program", "put a line such as [/usr/bin/program] above it"
            )
        elif sections[-1][1].setdefault(key, value) is not value:
            raise line.make_syntax_error(f"{key} is given twice", "keep one, or start another [section]")
    return values, sections


def _parse_setting(line: Line) -> tuple[str, Line]:
    key, equals, value = (part.strip() for part in line.text.partition("="))
    if not equals:
        raise line.make_syntax_error(f"'{line.text}' is not a setting", "write KEY = VALUE, or [PATH] to start a test")
    if key.lower() not in _KEYS:
        raise line.make_syntax_error(f"unknown key '{key}'", f"use one of {', '.join(_KEYS)}")
    return key.lower(), line._replace(text=value)


def _strip_comment(line: Line) -> str:
    return re.split(r"\s#", line.text, maxsplit=1)[0].rstrip()


def _parse_patterns(value: Line) -> list[str]:
    hint = "write absolute paths or patterns with spaces between them, and quote one that contains a space"
    try:
        words = shlex.split(_strip_comment(value))
    except ValueError as error:
        raise value.make_syntax_error("a quote or backslash is left open", hint) from error
    with add_path_context(value.location):
        patterns = [pattern for word in words for pattern in expand_braces(word)]
    for pattern in patterns or [""]:
        # Read as one name, a list in another syntax would match nothing, and so exclude or test nothing.
        if not os.path.isabs(pattern) or re.search(r"[,;:](/|$)", pattern):
            raise value.make_syntax_error(f"'{pattern}' is not an absolute path", hint)
    return patterns


def _match_patterns(values: list[Line], warnings: list[str]) -> PathSet:
    """Return the paths that `values` match. No match only adds to `warnings`, since a package may have been removed."""
    paths = []
    for value in values:
        for pattern in _parse_patterns(value):
            matches = find_matches(pattern, include_hidden=True)
            paths += [pattern, *matches]
            if not matches:
                warnings.append(f"{value.location}: '{pattern}' matches no file; correct or remove it")
    return PathSet(paths)


def _parse_smoke_test(heading: Line, values: dict[str, Line], warnings: list[str]) -> SmokeTest:
    files = _match_patterns([heading], warnings)
    if "test" not in values:
        raise heading.make_syntax_error("the section has no test", "add `test = COMMAND`, or remove the section")
    if not re.search(rf"\$\{{?{FILE_VARIABLE}\b", values["test"].text):
        raise values["test"].make_syntax_error("the test does not name the new file", f'use "${FILE_VARIABLE}" in it')
    user = _parse_value(values["test-user"], r"\S+", "a user's name") if "test-user" in values else None
    timeout = "60"
    if "test-timeout" in values:
        timeout = _parse_value(values["test-timeout"], "[1-9][0-9]{0,5}", "a whole number of seconds above 0")
    return SmokeTest(files, values["test"].text, user, int(timeout))


def _parse_value(value: Line, pattern: str, description: str) -> str:
    if not re.fullmatch(pattern, text := _strip_comment(value).strip("\"'")):
        raise value.make_syntax_error(f"'{text}' is not valid here", f"write {description}")
    return text
