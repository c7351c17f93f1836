"""Runs the cases in parallel, each in its own temporary directory and with a timeout."""

import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

from aslp_rewrite.api import rewrite
from aslp_rewrite.corpus_runner.cases import Case, build_command, find_cases
from aslp_rewrite.errors import AslpError
from aslp_rewrite.options import Progress, ignore_progress
from aslp_rewrite.util.processes import ProcessResult, run_in_new_session
from aslp_rewrite.util.workers import map_in_workers
from aslp_rewrite.verify.compare import verify

_BUILD_TIMEOUT = 600
_MAX_OUTPUT_SIZE = 64 << 20
_MAX_QUOTED_LENGTH = 300

CaseStatus = Literal["passed", "failed", "skipped"]


class CorpusSettings(NamedTuple):
    seeds: Sequence[int] = (1, 2, 3)
    timeout: float = 30


class CaseResult(NamedTuple):
    name: str
    build: str
    status: CaseStatus
    reason: str
    seconds: float


def run_corpus(
    directory: Path,
    builds: Sequence[str],
    settings: CorpusSettings,
    jobs: int | None = None,
    progress: Progress = ignore_progress,
) -> list[CaseResult]:
    """Run each case in `directory` with each compiler command in `builds`, in `jobs` processes.

    The output for one seed is the input for the next.
    """
    runs = [(case, build, settings) for case in find_cases(directory) for build in (builds if case.sources else [""])]

    def run_indexed_case(index: int) -> tuple[int, CaseResult]:
        return index, _run_timed_case(*runs[index])

    def raise_worker_error(index: int) -> NoReturn:
        cause = f"the worker process for {runs[index][0].name} died"
        raise AslpError(cause, "allow more memory, or use fewer --jobs", directory)

    results: dict[int, CaseResult] = {}
    failure_count, worker_count = 0, jobs or len(os.sched_getaffinity(0))
    for index, result in map_in_workers(run_indexed_case, raise_worker_error, range(len(runs)), worker_count):
        results[index] = result
        failure_count += result.status == "failed"
        progress(f"{len(results)} of {len(runs)} run, {failure_count} failed")
    return [results[index] for index in range(len(runs))]


def _run_timed_case(case: Case, build: str, settings: CorpusSettings) -> CaseResult:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="aslp-corpus-") as directory:
        try:
            status, reason = _run_case(case, build, settings, Path(directory))
        except AslpError as error:
            status, reason = "failed", f"{error.cause}; {error.cure}"
        except OSError as error:
            status, reason = "failed", str(error)
    return CaseResult(case.name, build, status, reason, time.monotonic() - started)


def _run_case(case: Case, build: str, settings: CorpusSettings, directory: Path) -> tuple[CaseStatus, str]:
    # Every version runs under the same name, since a program may print it.
    original, program = directory / "original", directory / "bin" / Path(case.name).stem
    program.parent.mkdir()
    if case.program:
        shutil.copyfile(case.program, original)
    elif command := build_command(case, shlex.split(build), original):
        build_directory = case.sources[0].parent if case.is_directory else directory
        build_result = run_in_new_session(
            command, timeout=_BUILD_TIMEOUT, directory=build_directory, max_output_size=_MAX_OUTPUT_SIZE
        )
        if build_result.status != 0:
            diagnostics = " ".join(build_result.stderr.decode(errors="replace").split())
            return "failed", f"it does not build: {diagnostics[:_MAX_QUOTED_LENGTH]}"
    else:
        return "skipped", "it cannot be built this way"
    original.chmod(0o700)
    shutil.copy(original, program)
    expected = _run_program(program, case, settings.timeout)
    if expected.status is None:
        return "failed", f"it does not finish in {settings.timeout:g} s before any rewrite"
    output_varies = False
    for seed in settings.seeds:
        rewrite(program, program, seed)
        if differences := verify(original, program).differences:
            return "failed", f"seed {seed}: {differences[0]}"
        actual = _run_program(program, case, settings.timeout)
        if actual != expected:
            repeated = _run_original(original, program, case, settings.timeout)
            if repeated == expected or actual.status not in (expected.status, repeated.status):
                return "failed", f"seed {seed}: {_describe_difference(expected, actual)}"
            output_varies = True
    return ("skipped", "its output varies from run to run") if output_varies else ("passed", "")


def _run_original(original: Path, program: Path, case: Case, timeout: float) -> ProcessResult:
    """Run `original` under the name of `program`, and then restore `program`."""
    rewritten = program.rename(original.with_name("rewritten"))
    shutil.copy(original, program)
    result = _run_program(program, case, timeout)
    rewritten.replace(program)
    return result


def _describe_difference(expected: ProcessResult, actual: ProcessResult) -> str:
    if actual.status is None:
        return "it no longer finishes in time"
    if actual.status != expected.status:
        return f"its status is {actual.status}, not {expected.status}"
    return "its output has changed" if actual.stdout != expected.stdout else "its error output has changed"


def _run_program(program: Path, case: Case, timeout: float) -> ProcessResult:
    """Run `program` in an empty directory. A linked `case` finds the libraries in its own directory."""
    directory, environment = program.parent.parent / "work", dict(os.environ)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    if case.program:
        environment["LD_LIBRARY_PATH"] = ":".join(
            filter(None, [str(case.program.parent), os.environ.get("LD_LIBRARY_PATH")])
        )
    return run_in_new_session(
        [program], timeout=timeout, directory=directory, environment=environment, max_output_size=_MAX_OUTPUT_SIZE
    )
