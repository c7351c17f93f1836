"""Reads checksums and diversions from the databases of dpkg and rpm."""

import contextlib
import glob
import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from aslp_rewrite.errors import AslpError
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.processes import run_process

# rpm numbers its algorithms as OpenPGP does, and omits the tag for MD5.
_RPM_ALGORITHMS = {"(none)": "md5", "1": "md5", "2": "sha1", "8": "sha256", "9": "sha384", "10": "sha512"}
_RPM_QUERY = "%{FILEDIGESTALGO}\n[%{FILEDIGESTS} %{FILENAMES}\n]"


class Checksum(NamedTuple):
    algorithm: str
    value: str

    def matches(self, data: ByteArray) -> bool:
        return hashlib.new(self.algorithm, data.data, usedforsecurity=False).hexdigest() == self.value


def resolve_diversion(path: str, package: str) -> str:
    """Return where dpkg installed `path` for `package`. A diversion applies unless `package` made it."""
    moved, diverter = _read_diversions().get(path, (path, ""))
    return path if diverter == package else moved


def read_package_checksums(real_paths: Collection[str]) -> dict[str, list[Checksum]]:
    """Return the checksums of `real_paths`. A path has several if packages for two architectures share it."""
    names = {os.path.basename(path) for path in real_paths}
    checksums = defaultdict(list)
    for rows in (_read_dpkg_checksums(), _read_rpm_checksums()):
        if all(path in checksums for path in real_paths):
            break
        for path, checksum in rows:
            directory, name = os.path.split(path)
            if name in names:
                checksums[os.path.join(os.path.realpath(directory), name)].append(checksum)
    return dict(checksums)


def get_dpkg_directory() -> str:
    return os.environ.get("DPKG_ADMINDIR", "/var/lib/dpkg")


def _read_lines(path: str) -> list[str]:
    """Return the lines of `path`, or none if it is missing: its package was just removed, or dpkg is absent."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return os.fsdecode(file.read()).split("\n")
    return []


@cache
def _read_diversions() -> dict[str, tuple[str, str]]:
    lines = _read_lines(os.path.join(get_dpkg_directory(), "diversions"))
    return {path: (moved, by) for path, moved, by in zip(lines[::3], lines[1::3], lines[2::3], strict=False)}


def _read_dpkg_checksums() -> Iterator[tuple[str, Checksum]]:
    for listing in glob.iglob(os.path.join(glob.escape(get_dpkg_directory()), "info", "*.md5sums")):
        package = os.path.basename(listing).removesuffix(".md5sums").partition(":")[0]
        for line in _read_lines(listing):
            value, _, path = line.partition("  ")
            yield resolve_diversion("/" + path.removeprefix("./"), package), Checksum("md5", value)


def _read_rpm_checksums() -> Iterator[tuple[str, Checksum]]:
    if not shutil.which("rpm"):
        return
    result = run_process(["rpm", "--query", "--all", "--queryformat", _RPM_QUERY])
    if result.status:
        raise AslpError(
            f"rpm cannot list the installed files (status {result.status})", "check the output of `rpm -qa`"
        )
    algorithm = None
    for line in os.fsdecode(result.stdout).split("\n"):
        value, space, path = line.partition(" ")
        if not space:
            algorithm = _RPM_ALGORITHMS.get(line)
        elif value and algorithm:
            yield path, Checksum(algorithm, value)
