"""Selects the files to work on from paths, manifests and the configuration, and groups their hard links."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from aslp_rewrite.deploy.manifest import get_package_name, read_manifest
from aslp_rewrite.deploy.refresh.atomic_replace import recover_stale_stages
from aslp_rewrite.deploy.refresh.locks import PackageLock
from aslp_rewrite.deploy.refresh.outcome import Outcome, Status, make_failure
from aslp_rewrite.deploy.refresh.package_database import resolve_diversion
from aslp_rewrite.deploy.refresh.patterns import PathSet
from aslp_rewrite.deploy.refresh.protections import EXCLUDE_HINT
from aslp_rewrite.deploy.refresh.trust import (
    UntrustedPathError,
    open_real_path,
    require_trusted_contents,
    resolve_trusted_path,
)
from aslp_rewrite.errors import AslpError, add_path_context
from aslp_rewrite.util.files import TEMPORARY_PREFIX

# Our own temporary files, and those that dpkg and rpm are still unpacking.
_TEMPORARY_NAME = re.compile(rf"^{re.escape(TEMPORARY_PREFIX)}|\.dpkg-(new|tmp)$|;[0-9a-f]{{8}}$")


class Source(IntEnum):
    """How a file was selected, which decides whether a missing map is an error."""

    SEARCH = 0  # of a directory, or with a wildcard
    NAMED = 1
    MANIFEST = 2


@dataclass
class Target:
    names: list[str] = field(default_factory=list)  # real paths of one inode
    source: Source = Source.SEARCH
    trust_error: UntrustedPathError | None = None  # reported only if the file has a map


def has_elf_magic(real_path: str) -> bool:
    descriptor = open_real_path(real_path)
    try:
        return os.read(descriptor, 4) == b"\x7fELF"
    finally:
        os.close(descriptor)


class Selection:
    """Collects files. Those that are excluded or cannot be reached go to `outcomes`."""

    def __init__(self, excluded: PathSet) -> None:
        self.outcomes: list[Outcome] = []
        self._excluded = excluded
        self._sources: dict[str, Source] = {}
        self._trust_errors: dict[str, UntrustedPathError] = {}
        self._trusted_directories: set[str] = set()
        self._searched_directories: set[str] = set()

    def add_manifest(self, manifest: str) -> None:
        with self._report_errors(manifest):
            require_trusted_contents(manifest)
            for path in read_manifest(manifest):
                self.add_path(resolve_diversion(path, get_package_name(manifest)), Source.MANIFEST)

    def add_path(self, path: str, source: Source = Source.NAMED) -> None:
        with self._report_errors(path):
            if os.path.realpath(path) in self._excluded:
                self.outcomes.append(Outcome(path, Status.SKIPPED, "the configuration excludes it"))
            elif source == Source.MANIFEST and not os.path.exists(path):
                raise AslpError("a manifest lists it, but it is missing", f"reinstall its package, or {EXCLUDE_HINT}")
            elif source != Source.MANIFEST and os.path.isdir(path):
                self._add_tree(*_resolve_path(path))
            elif source != Source.SEARCH:
                self._add_file(resolve_trusted_path(path), None, source)
            elif os.path.exists(path) and not _TEMPORARY_NAME.search(os.path.basename(path)):
                self._add_file(*_resolve_path(path), source)

    def recover_stale_stages(self, package_lock: PackageLock) -> None:
        """Call this before `list_targets`, since a killed run may have left hard links separated."""
        for directory in sorted(self._trusted_directories):
            with self._report_errors(directory), contextlib.suppress(FileNotFoundError):
                recover_stale_stages(directory, package_lock)

    def list_targets(self) -> list[Target]:
        targets: dict[tuple[int, int], Target] = {}
        entries = set()
        for path, source in sorted(self._sources.items()):
            with self._report_errors(path):
                status, parent = os.lstat(path), os.lstat(os.path.dirname(path))
                target = targets.setdefault((status.st_dev, status.st_ino), Target())
                target.source = max(target.source, source)
                target.trust_error = target.trust_error or self._trust_errors.get(path)
                # A bind mount shows one directory entry at two paths.
                if (entry := (parent.st_dev, parent.st_ino, os.path.basename(path))) not in entries:
                    entries.add(entry)
                    target.names.append(path)
        return [target for target in targets.values() if target.names]

    def _add_file(self, real_path: str, trust_error: UntrustedPathError | None, source: Source) -> None:
        self._sources[real_path] = max(self._sources.get(real_path, source), source)
        if trust_error:
            self._trust_errors[real_path] = trust_error
        else:
            self._trusted_directories.add(os.path.dirname(real_path))

    def _add_tree(self, root: str, root_error: UntrustedPathError | None) -> None:
        """Add the ELF files below `root`. An untrusted directory is only read, to report the prepared files in it."""
        pending, device = [(root, root_error)], os.lstat(root).st_dev
        while pending:
            directory, trust_error = pending.pop()
            if not trust_error:
                if directory in self._searched_directories:
                    continue
                self._searched_directories.add(directory)
                self._trusted_directories.add(directory)
            with self._report_errors(directory), contextlib.suppress(FileNotFoundError):
                for name in sorted(os.listdir(directory)):
                    path = os.path.join(directory, name)
                    if not _TEMPORARY_NAME.search(name) and path not in self._excluded:
                        with self._report_errors(path), contextlib.suppress(FileNotFoundError):
                            pending += self._add_entry(path, device, trust_error)

    def _add_entry(
        self, path: str, device: int, trust_error: UntrustedPathError | None
    ) -> list[tuple[str, UntrustedPathError | None]]:
        """Return the directory to search, if `path` is one. Symbolic links are skipped."""
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            if status.st_dev == device:
                return [(path, trust_error or _resolve_path(path)[1])]
            self.outcomes.append(Outcome(path, Status.SKIPPED, "it is another file system, which must be named"))
        elif stat.S_ISREG(status.st_mode) and status.st_size and has_elf_magic(path):
            self._add_file(path, trust_error or _resolve_path(path)[1], Source.SEARCH)
        return []

    @contextlib.contextmanager
    def _report_errors(self, path: str) -> Iterator[None]:
        try:
            with add_path_context(path):
                yield
        except AslpError as error:
            self.outcomes.append(make_failure(error))


def _resolve_path(path: str) -> tuple[str, UntrustedPathError | None]:
    try:
        return resolve_trusted_path(path), None
    except UntrustedPathError as error:
        return os.path.realpath(path, strict=True), error
