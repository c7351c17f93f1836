"""Refreshes, checks or restores many files. Each yields an outcome, and no failure stops the rest."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from aslp_rewrite.deploy import history
from aslp_rewrite.deploy.manifest import find_manifests
from aslp_rewrite.deploy.refresh import jobs
from aslp_rewrite.deploy.refresh.configuration import Configuration
from aslp_rewrite.deploy.refresh.locks import PackageLock, acquire_flock
from aslp_rewrite.deploy.refresh.outcome import Outcome, Status
from aslp_rewrite.deploy.refresh.package_database import read_package_checksums
from aslp_rewrite.deploy.refresh.patterns import PathSet
from aslp_rewrite.deploy.refresh.selection import Selection, Source, Target
from aslp_rewrite.deploy.state import get_state_directory, make_private_directory
from aslp_rewrite.util.workers import map_in_workers

# A crashed service's restart, or an installation, must not wait for a whole daily refresh or upgrade.
_SHORT_LOCK_TIMEOUT = 10.0
_PACKAGE_LOCK_TIMEOUT = 3600.0


class Batch(NamedTuple):
    paths: list[str]  # empty for the manifests, and the paths in the configuration
    configuration: Configuration
    manifest_path: str | None
    worker_count: int


def refresh_files(batch: Batch, options: jobs.RefreshOptions) -> Iterator[Outcome]:
    package_lock = PackageLock(_SHORT_LOCK_TIMEOUT if batch.paths or options.only_new else _PACKAGE_LOCK_TIMEOUT)
    job = partial(jobs.refresh_file, options, batch.configuration.smoke_tests, package_lock)
    if not options.dry_run:
        return _modify_files(job, batch, _SHORT_LOCK_TIMEOUT, package_lock)
    selection = _select_files(batch)
    return _apply_to_targets(job, selection.list_targets(), selection, batch)


def restore_files(batch: Batch) -> Iterator[Outcome]:
    """Restore the files of `batch`, ignoring excludes: a file may have been refreshed before it was excluded."""
    batch = batch._replace(configuration=dataclasses.replace(batch.configuration, excluded=PathSet()))
    package_lock = PackageLock(_SHORT_LOCK_TIMEOUT)
    return _modify_files(partial(jobs.restore_file, package_lock), batch, math.inf, package_lock)


def check_files(batch: Batch) -> Iterator[Outcome]:
    selection = _select_files(batch)
    targets = selection.list_targets()
    checksums = read_package_checksums([name for target in targets for name in target.names])
    return _apply_to_targets(partial(jobs.check_file, checksums), targets, selection, batch)


def _modify_files(job: jobs.Job, batch: Batch, lock_timeout: float, package_lock: PackageLock) -> Iterator[Outcome]:
    # A run that holds the state lock may be waiting for the package manager that started this one.
    with _acquire_state_lock(0 if package_lock.is_held_by_caller else lock_timeout):
        selection = _select_files(batch)
        selection.recover_stale_stages(package_lock)
        yield from _apply_to_targets(job, selection.list_targets(), selection, batch)
        if not batch.paths:
            history.prune_removed_files()


def _select_files(batch: Batch) -> Selection:
    selection = Selection(batch.configuration.excluded)
    for manifest in [] if batch.paths else find_manifests(batch.manifest_path):
        selection.add_manifest(manifest)
    for path in batch.paths or batch.configuration.paths:
        selection.add_path(path)
    for path in [] if batch.paths else batch.configuration.wildcard_matches:
        selection.add_path(path, Source.SEARCH)
    return selection


def _apply_to_targets(job: jobs.Job, targets: list[Target], selection: Selection, batch: Batch) -> Iterator[Outcome]:
    yield from selection.outcomes
    work = partial(jobs.apply_job, job)
    yield from filter(None, map_in_workers(work, _report_killed_worker, targets, batch.worker_count))


def _report_killed_worker(target: Target) -> Outcome | None:
    return Outcome(target.names[0], Status.FAILED, "its worker process was killed; try again with --jobs 1")


@contextlib.contextmanager
def _acquire_state_lock(timeout: float) -> Iterator[None]:
    """Hold the state directory's lock if it is free within `timeout` seconds.

    Without the lock two runs are still safe, but one of them skips each file that both have read.
    """
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            make_private_directory(get_state_directory())
            # Not the directory itself, which any user who can read it could lock indefinitely.
            lock = os.open(os.path.join(get_state_directory(), "lock"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            stack.callback(os.close, lock)
            acquire_flock(lock, timeout)
        yield
