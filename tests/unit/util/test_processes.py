"""The subprocess helper, the worker pool and the report writer."""

import os
import signal

import pytest

from aslp_rewrite.util.files import write_report
from aslp_rewrite.util.processes import run_in_new_session, run_process
from aslp_rewrite.util.workers import map_in_workers

SCRIPT = ["sh", "-c", "echo out; echo error >&2; exit 3"]


def test_captures_status_and_streams(tmp_path):
    assert (
        run_process(SCRIPT) == run_in_new_session(SCRIPT, timeout=60, directory=tmp_path) == (3, b"out\n", b"error\n")
    )
    assert run_process(SCRIPT, merge_stderr=True) == (3, b"out\nerror\n", b"")
    assert (
        run_in_new_session(SCRIPT, timeout=60, directory=tmp_path, merge_stderr=True, tail_size=8).stdout
        == b"t\nerror\n"
    )


def test_status_is_none_at_a_limit(tmp_path):
    assert run_process(["sleep", "60"], timeout=0.05).status is None
    assert run_in_new_session(["sleep", "60"], timeout=0.05, directory=tmp_path).status is None
    command = ["sh", "-c", "echo output; sleep 600"]
    assert run_in_new_session(command, timeout=600, directory=tmp_path, max_output_size=4) == (None, b"output\n", b"")


def test_a_background_process_does_not_delay_the_result(tmp_path):
    assert run_in_new_session(["sh", "-c", "sleep 600 &"], timeout=60, directory=tmp_path) == (0, b"", b"")


def test_a_killed_worker_loses_only_its_item():
    def double_or_die(number):
        if number == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * number

    assert sorted(map_in_workers(double_or_die, lambda number: -number, range(5), 2)) == [-2, 0, 2, 6, 8]


def test_an_exception_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_in_workers(lambda number: 1 // number, lambda number: 0, [1, 0, 2], 2))


def test_a_report_replaces_a_file_and_writes_through_a_descriptor(tmp_path):
    with open(tmp_path / "report", "w+b") as old_file:
        write_report(f"/proc/self/fd/{old_file.fileno()}", b"first")
        write_report(tmp_path / "report", b"second")
        assert (old_file.read(), (tmp_path / "report").read_bytes()) == (b"first", b"second")
