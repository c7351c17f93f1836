"""Path patterns as bash reads them with globstar: `*`, `?`, `[...]`, `{a,b}` and `**`."""

import glob
import os
import re
from collections.abc import Iterable

from aslp_rewrite.errors import AslpError

MAX_ALTERNATIVE_COUNT = 10_000

_INNERMOST_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_UNSUPPORTED_SYNTAX = re.compile(r"\{\w+\.\.\w+(?:\.\.\d+)?\}|\[:[a-z]+:\]")
_GLOBSTAR = re.compile(r"/\*\*(?=/|$)")


class PathSet:
    """A set of paths and their descendants. Symbolic links are resolved, since /bin/x may be /usr/bin/x."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._paths = set(map(os.path.realpath, paths))

    def __contains__(self, real_path: str) -> bool:
        while real_path not in self._paths and real_path != "/":
            real_path = os.path.dirname(real_path)
        return real_path in self._paths


def expand_braces(pattern: str) -> list[str]:
    """Return the sorted expansions of `{a,b}` in `pattern`. The name of an existing file is not expanded."""
    if os.path.lexists(pattern):
        return [pattern]
    if unsupported := _UNSUPPORTED_SYNTAX.search(pattern):
        raise AslpError(f"'{unsupported[0]}' is not supported in a pattern", "use {a,b} or a range such as [0-9]")
    expanded, pending = list[str](), [pattern]
    while pending:
        current = pending.pop()
        if match := _INNERMOST_BRACES.search(current):
            pending += [current[: match.start()] + word + current[match.end() :] for word in match[1].split(",")]
        else:
            expanded.append(current)
        if len(expanded) + len(pending) > MAX_ALTERNATIVE_COUNT:
            raise AslpError(f"a pattern has more than {MAX_ALTERNATIVE_COUNT:,} alternatives", "use wildcards instead")
    return sorted(set(expanded))


def find_matches(pattern: str, include_hidden: bool) -> list[str]:
    """Return the existing paths that an absolute `pattern` without braces matches."""
    matches = {""}
    for index, part in enumerate(_GLOBSTAR.split(pattern.replace("[^", "[!"))):
        if index:
            matches = _list_subdirectories(matches, include_hidden)
        matches = {
            match.rstrip("/")
            for prefix in matches
            for match in glob.iglob(glob.escape(prefix) + part or "/", include_hidden=include_hidden)
        }
    return sorted({match or "/" for match in matches} | ({pattern} if os.path.lexists(pattern) else set()))


def _list_subdirectories(roots: set[str], include_hidden: bool) -> set[str]:
    """Return `roots` and the directories below them. Unlike glob's `**`, it follows no symbolic link."""
    directories: set[str] = set()
    for root in sorted(roots):
        if root not in directories:
            for directory, names, _ in os.walk(root or "/"):
                directories.add(directory.rstrip("/"))
                names[:] = [name for name in names if include_hidden or not name.startswith(".")]
    return directories
