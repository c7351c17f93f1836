"""A manifest lists the prepared files of one package, an absolute path a line."""

import contextlib
import json
import os
from collections.abc import Iterable

from aslp_rewrite.deploy.lines import FORMAT_VERSION, Line, read_lines
from aslp_rewrite.errors import add_path_context

MANIFEST_DIRECTORY = "/usr/share/aslp-rewrite/manifests"
SUFFIX = ".list"


def find_manifests(path: str | None) -> list[str]:
    """Return the manifest `path`, or those in that directory. None means MANIFEST_DIRECTORY, which may be missing."""
    if path is None and not os.path.exists(MANIFEST_DIRECTORY):
        return []
    path = MANIFEST_DIRECTORY if path is None else path
    if os.path.isfile(path):
        return [path]
    with add_path_context(path):
        return [os.path.join(path, name) for name in sorted(os.listdir(path)) if name.endswith(SUFFIX)]


def get_package_name(manifest: str) -> str:
    """Return PACKAGE from the name of `manifest`, which is PACKAGE.list or PACKAGE:ARCHITECTURE.list."""
    return os.path.basename(manifest).removesuffix(SUFFIX).partition(":")[0]


def read_manifest(manifest: str) -> list[str]:
    return [_parse_entry(line) for line in read_lines(manifest)]


def format_manifest(paths: Iterable[str]) -> bytes:
    entries = (path if path.isprintable() and path == path.strip() else json.dumps(path) for path in sorted(paths))
    return "".join(f"{line}\n" for line in [f"version = {FORMAT_VERSION}", *entries]).encode()


def _parse_entry(line: Line) -> str:
    path = line.text
    if path.startswith('"'):
        with contextlib.suppress(ValueError):
            path = os.fsdecode(os.fsencode(json.loads(path)))
    if not os.path.isabs(path) or "\0" in path:
        raise line.make_syntax_error(f"'{line.text}' is not an absolute path", "write one path a line, starting with /")
    return path
