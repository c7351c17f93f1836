"""The operations of refresh, restore and check on one installed file."""

import contextlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from aslp_rewrite.deploy import history
from aslp_rewrite.deploy.refresh import atomic_replace
from aslp_rewrite.deploy.refresh.configuration import SmokeTest
from aslp_rewrite.deploy.refresh.locks import PackageLock
from aslp_rewrite.deploy.refresh.outcome import Outcome, Status, make_failure
from aslp_rewrite.deploy.refresh.package_database import Checksum
from aslp_rewrite.deploy.refresh.protections import EXCLUDE_HINT, require_no_checksum_file, require_replaceable
from aslp_rewrite.deploy.refresh.selection import Source, Target
from aslp_rewrite.deploy.refresh.smoke_test import run_smoke_test
from aslp_rewrite.deploy.refresh.trust import open_real_path
from aslp_rewrite.deploy.relayout import is_debug_file, make_next_layout
from aslp_rewrite.deploy.state import get_state_directory
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.notes import read_build_id
from aslp_rewrite.errors import AslpError, DamagedError, UnsupportedError, add_path_context, describe_internal_error
from aslp_rewrite.options import Options
from aslp_rewrite.pipeline import is_unmodified, rebuild_prepared_bytes
from aslp_rewrite.prepared_file import PreparedFile, open_stored
from aslp_rewrite.storage.section import SECTION_NAME, read_stored
from aslp_rewrite.util.arrays import ByteArray
from aslp_rewrite.util.files import map_descriptor


@dataclass
class InstalledFile:
    target: Target
    descriptor: int
    status: os.stat_result  # from before it was read
    elf: ElfFile

    @cached_property
    def file(self) -> PreparedFile:
        file = open_stored(self.elf)
        assert file is not None
        return file

    @property
    def is_permuted(self) -> bool:
        """Whether .aslp has a layout. It does not hash the file, since each package installation checks every file."""
        stored = read_stored(self.elf)
        return stored is not None and len(stored.layout) > 0

    def make_outcome(self, status: Status, reason: str = "") -> Outcome:
        return Outcome(self.target.names[0], status, reason)


Job = Callable[[InstalledFile], Outcome]


class RefreshOptions(NamedTuple):
    layout_options: Options = Options()
    dry_run: bool = False
    only_new: bool = False


def refresh_file(
    options: RefreshOptions, smoke_tests: list[SmokeTest], package_lock: PackageLock, installed: InstalledFile
) -> Outcome:
    names = installed.target.names
    if options.only_new and installed.is_permuted:
        return installed.make_outcome(Status.SKIPPED, "it is already permuted")
    if _is_being_upgraded(installed, package_lock):
        return installed.make_outcome(Status.SKIPPED, atomic_replace.SupersededError().cause)
    require_replaceable(names, installed.descriptor, installed.status)
    for name in names:
        require_no_checksum_file(name)
    data = make_next_layout(installed.file, options.layout_options)
    if options.dry_run:
        return installed.make_outcome(Status.WOULD_REFRESH)
    matching_tests = [test for test in smoke_tests if any(name in test.files for name in names)]
    try:
        return installed.make_outcome(Status.REFRESHED, _replace_file(installed, data, matching_tests, package_lock))
    except atomic_replace.SupersededError as error:
        return installed.make_outcome(Status.SKIPPED, error.cause)


def _is_being_upgraded(installed: InstalledFile, package_lock: PackageLock) -> bool:
    """Return whether the link count changes under `package_lock`. dpkg keeps a backup link during an upgrade."""
    names, link_count = installed.target.names, installed.status.st_nlink
    if link_count <= len(names):
        return False
    with package_lock.acquire(names, installed.target.source == Source.MANIFEST):
        return os.fstat(installed.descriptor).st_nlink != link_count


def restore_file(package_lock: PackageLock, installed: InstalledFile) -> Outcome:
    if not installed.file.is_permuted:
        return installed.make_outcome(Status.SKIPPED, "it has its original layout")
    require_replaceable(installed.target.names, installed.descriptor, installed.status)
    warning = _replace_file(installed, rebuild_prepared_bytes(installed.file), [], package_lock)
    return installed.make_outcome(Status.RESTORED, warning)


def check_file(checksums: dict[str, list[Checksum]], installed: InstalledFile) -> Outcome:
    original = rebuild_prepared_bytes(installed.file)
    if installed.file.is_permuted and not is_unmodified(installed.file, original):
        raise DamagedError("its bytes changed after it was permuted", "reinstall its package")
    expected = [checksum for name in installed.target.names for checksum in checksums.get(name, [])]
    if any(checksum.matches(original) for checksum in expected):
        return installed.make_outcome(Status.INTACT)
    if expected:
        raise AslpError("it does not restore to the checksum that its package records", "reinstall the package")
    if installed.target.source == Source.MANIFEST:
        raise AslpError("a manifest lists it, but neither dpkg nor rpm has its checksum", "reinstall its package")
    return installed.make_outcome(Status.SKIPPED, "it matches its own digest, but no package has its checksum")


def apply_job(job: Job, target: Target) -> Outcome | None:
    """Return the outcome of `job` on `target`, and never raise. None means that a search found a file without a map."""
    path = target.names[0]
    try:
        with add_path_context(path):
            return _open_and_apply(job, target)
    except AslpError as error:
        return make_failure(error)
    except Exception as error:
        return make_failure(AslpError(*describe_internal_error(error), path))


def _open_and_apply(job: Job, target: Target) -> Outcome | None:
    if stat.S_ISREG(os.lstat(target.names[0]).st_mode):
        descriptor = open_real_path(target.names[0])
        try:
            status = os.fstat(descriptor)
            if elf := _read_elf_with_map(descriptor, target):
                if target.trust_error:
                    raise AslpError(target.trust_error.cause, target.trust_error.cure)
                return job(InstalledFile(target, descriptor, status, elf))
        finally:
            os.close(descriptor)
    if target.source == Source.MANIFEST:
        raise AslpError("a manifest lists it, but it has lost its map", f"reinstall its package, or {EXCLUDE_HINT}")
    if target.source == Source.NAMED:
        raise AslpError("it has no map", "name a file that was linked with -Wl,-q and given to `aslp-rewrite prepare`")
    return None


def _read_elf_with_map(descriptor: int, target: Target) -> ElfFile | None:
    """Return the file if it has .aslp. A search ignores malformed ELF files, such as test data and truncated cores."""
    ignored = (UnsupportedError, DamagedError) if target.source == Source.SEARCH else (UnsupportedError,)
    with contextlib.suppress(*ignored), add_path_context(target.names[0]):
        elf = ElfFile(map_descriptor(descriptor))
        if elf.get_section_by_name(SECTION_NAME) and not is_debug_file(elf):
            return elf
    return None


def _replace_file(
    installed: InstalledFile, data: ByteArray, smoke_tests: list[SmokeTest], package_lock: PackageLock
) -> str:
    """Install `data` if it passes `smoke_tests`. Return a warning, or an empty string."""
    names = installed.target.names
    with atomic_replace.open_stage(os.path.dirname(names[0])) as stage:
        for test in smoke_tests:
            run_smoke_test(test, data, atomic_replace.get_test_copy_path(stage), names[0])
        atomic_replace.write_replacement(stage, data, installed.descriptor, installed.status)
        warning = _save_current_layout(installed)
        lock = package_lock.acquire(names, installed.target.source == Source.MANIFEST)
        atomic_replace.install_replacement(stage, names, installed.descriptor, installed.status, lock)
    return warning


def _save_current_layout(installed: InstalledFile) -> str:
    """Add the layout of `installed` to the history. A failure must not stop the refresh, so return it as a warning."""
    elf, _, _, stored = installed.file
    try:
        path = installed.target.names[0]
        history.save_layout(path, installed.status.st_ino, read_build_id(elf), stored.map, stored.layout.tobytes())
    except OSError as error:
        cause = f"its old layout is not recorded in {get_state_directory()}: {error.strerror}"
        return f"{cause}; fix that, or set ASLP_STATE_DIR"
    return ""
