"""The optout command. The behaviour and debian suites of kernel/test check what the kernel does with the attribute."""

import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.util import opt_out

COMMAND = Path(sys.executable).with_name("aslp-rewrite")
PATCH_DIRECTORY = Path(__file__).resolve().parents[3] / "kernel" / "patches"
SOURCE = "int twice(int n) { return 2 * n; } int main(int argc, char **argv) { return twice(argc) - 2; }"


def run_command(*arguments):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=120)


def get_output(*arguments):
    result = run_command(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_refused(result, message):
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "program"
    subprocess.run(["gcc", "-xc", "-Wl,-q", "-", "-o", path], input=SOURCE, text=True, check=True)
    return path


def test_attribute_is_set_shown_and_cleared_without_changing_the_contents(program):
    contents = program.read_bytes()
    assert get_output("optout", "--show", program) == f"{program}: not opted out\n"
    assert "user.aslp" not in os.listxattr(program)
    for arguments in ([], [], ["--show"]):
        assert get_output("optout", *arguments, program) == f"{program}: opted out\n"
        assert os.getxattr(program, "user.aslp") == b"off"
    for _ in range(2):
        assert get_output("optout", "--clear", program) == f"{program}: not opted out\n"
        assert "user.aslp" not in os.listxattr(program)
    assert program.read_bytes() == contents


def test_name_and_value_match_the_kernel_series():
    series = "".join(path.read_text() for path in PATCH_DIRECTORY.glob("*.patch"))
    assert "user." + re.search(r'OPT_OUT_NAME\s+XATTR_USER_PREFIX "(\w+)"', series)[1] == opt_out.ATTRIBUTE_NAME
    assert re.search(r'OPT_OUT_VALUE\s+"(\w+)"', series)[1].encode() == opt_out.ATTRIBUTE_VALUE


def test_another_value_is_no_opt_out(program):
    os.setxattr(program, "user.aslp", b"on")
    assert get_output("optout", "--show", program).endswith(": not opted out\n")


def test_symbolic_link_sets_the_attribute_of_its_target(program, tmp_path):
    (tmp_path / "link").symlink_to(program)
    get_output("optout", tmp_path / "link")
    assert os.getxattr(program, "user.aslp") == b"off"


def test_attribute_survives_every_change_in_place(program, tmp_path, monkeypatch):
    monkeypatch.setenv("ASLP_STATE_DIR", str(tmp_path / "state"))
    (tmp_path / "refresh.conf").touch()
    get_output("optout", program)
    for arguments in (
        ["prepare", program],
        [program, "-o", program],
        ["refresh", "--config", tmp_path / "refresh.conf", program],
        ["restore", program],
    ):
        previous_contents = program.read_bytes()
        get_output(*arguments)
        assert program.read_bytes() != previous_contents
        assert os.getxattr(program, "user.aslp") == b"off"


@pytest.mark.parametrize("command", [[], ["prepare"], ["restore"]])
def test_separate_output_has_the_attribute_only_if_its_input_does(program, tmp_path, command):
    output = tmp_path / "output"
    get_output(*command, program, "-o", output)
    assert "user.aslp" not in os.listxattr(output)
    get_output("optout", program)
    get_output(*command, program, "-o", output)
    assert os.getxattr(output, "user.aslp") == b"off"


@pytest.mark.parametrize("mode", [0o4755, 0o2755])
def test_set_id_program_is_refused(program, mode):
    program.chmod(mode)
    assert_refused(run_command("optout", program), "set-id")
    assert "user.aslp" not in os.listxattr(program)


def test_program_with_capabilities_is_refused(program):
    subprocess.run(["setcap", "cap_net_raw+p", program], check=True)
    assert_refused(run_command("optout", program), "file capabilities")


def test_show_reports_an_attribute_that_the_kernel_ignores(program):
    get_output("optout", program)
    program.chmod(0o4755)
    assert "ignored" in get_output("optout", "--show", program)
    assert get_output("optout", "--clear", program).endswith(": not opted out\n")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "No such file"),
        (".", "not a regular file"),
        ("fifo", "not a regular file"),
        ("empty", "not an ELF file"),
        ("script", "name the interpreter"),
    ],
)
def test_bad_file_gets_one_line_and_later_files_are_still_set(program, tmp_path, name, message):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "empty").touch()
    (tmp_path / "script").write_text("#!/bin/sh\n")
    assert_refused(run_command("optout", tmp_path / name, program), message)
    assert os.getxattr(program, "user.aslp") == b"off"


def test_file_system_without_attributes_names_an_alternative(program, monkeypatch):
    def raise_not_supported(*_):
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    monkeypatch.setattr(os, "setxattr", raise_not_supported)
    with pytest.raises(UnsupportedError, match=r"cannot store the attribute.*setarch -R"):
        opt_out.set_opt_out(program)
