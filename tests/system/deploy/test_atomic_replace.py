"""Replacing a file during upgrades, kills and full disks, on the test directory's file system and on overlayfs."""

import contextlib
import ctypes
import fcntl
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from installation import EXPECTED, prepared, site
from support import assert_refused, get_output, run_process

from aslp_rewrite.deploy.refresh import batch, jobs
from aslp_rewrite.deploy.refresh.checked_rename import get_identity
from aslp_rewrite.deploy.refresh.configuration import Configuration
from aslp_rewrite.deploy.refresh.locks import wait_until
from aslp_rewrite.util.libc import exchange_paths

__all__ = ["prepared", "site"]  # fixtures

KILL = "os.kill(os.getpid(), signal.SIGKILL)"
# Takes a lock as dpkg does, without waiting, and holds it while it runs its other arguments.
WITH_LOCK = [
    sys.executable,
    "-c",
    "import fcntl, subprocess, sys; fcntl.lockf(lock := open(sys.argv[1], 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
    "sys.exit(subprocess.call(sys.argv[2:]))",
]


@pytest.fixture(params=["plain", "overlayfs"])
def enter_mounts(request, site):
    """Return a function to call once the files are installed. With overlayfs, they become the lower layer."""
    with contextlib.ExitStack() as stack:

        def mount_overlay():
            for name in ("upper", "work"):
                (site.top / name).mkdir()
            stack.enter_context(enter_mount_namespace())
            options = "lowerdir=bin,upperdir=upper,workdir=work"
            get_output("mount", "-t", "overlay", "-o", options, "none", "bin", cwd=site.top)

        yield mount_overlay if request.param == "overlayfs" else lambda: None


@contextlib.contextmanager
def enter_mount_namespace():
    """Give this thread a mount namespace that ends with the context, or with the process."""
    libc, clone_newns = ctypes.CDLL(None), 0x20000
    with open("/proc/thread-self/ns/mnt") as original, contextlib.chdir("/"):
        assert libc.unshare(clone_newns) == 0
        try:
            get_output("mount", "--make-rprivate", "/")
            yield
        finally:
            assert libc.setns(original.fileno(), clone_newns) == 0


@contextlib.contextmanager
def hold_lock(path):
    command = [*WITH_LOCK, path, "sh", "-c", "echo; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        yield


def is_mapped_by_worker(pid, path):
    return any(
        str(path) in run_process("cat", f"/proc/{child}/maps").stdout
        for child in run_process("pgrep", "-P", pid).stdout.split()
    )


def list_stages(site):
    return list(site.bin.rglob(".aslp-*"))


@pytest.mark.parametrize("upgrade", ["mv {new} {program}", "cp {new} {program}", "rm {program} {new}"])
def test_an_upgrade_during_the_test_is_kept(site, enter_mounts, upgrade):
    program, new = site.install(), site.bin / "new"
    new.write_text("version 2")
    enter_mounts()
    command = upgrade.format(new=new, program=program)
    site.config.write_text(f'[{program}]\ntest = "$ASLP_FILE" && {command}\ntest-user = root\n')
    assert site.get_statuses(program) == {"program": "skipped"} and not list_stages(site)
    assert not program.exists() if upgrade.startswith("rm") else program.read_text() == "version 2"


@pytest.mark.parametrize("lock_name", ["lock", "lock-frontend"])
def test_a_refresh_waits_for_the_package_manager_and_keeps_its_upgrade(site, enter_mounts, lock_name):
    program, new = site.install(), site.bin / "new"
    site.add_to_package(program)
    new.write_text("version 2")
    enter_mounts()
    with hold_lock(site.dpkg / lock_name):
        refresh = subprocess.Popen(site.make_command("--json", program), stdout=subprocess.PIPE)
        assert wait_until(lambda: list(site.top.glob("state/history-1/*/*-*")), 60)
        new.rename(program)
    assert json.loads(refresh.communicate()[0])["totals"]["skipped"] == 1
    assert program.read_text() == "version 2" and not list_stages(site)


def test_dpkgs_backup_link_is_no_failure(site):
    program, backup, new = site.install(), site.bin / "program.dpkg-tmp", site.bin / "new"
    new.write_text("version 2")
    with hold_lock(site.add_to_package(program)):
        os.link(program, backup)
        refresh = subprocess.Popen(site.make_command("--json", program), stdout=subprocess.PIPE)
        assert wait_until(lambda: is_mapped_by_worker(refresh.pid, program), 60)
        new.rename(program)
        backup.unlink()
    assert json.loads(refresh.communicate()[0])["totals"]["skipped"] == 1 and program.read_text() == "version 2"


def test_dpkg_cannot_start_between_the_comparison_and_the_rename(site, enter_mounts):
    program = site.install()
    enter_mounts()
    dpkg = ["dpkg", f"--admindir={site.dpkg}", "--log=/dev/null", "--configure", "--pending"]
    result = run_process(*site.make_hooked_command(f"subprocess.call({dpkg})\nrename()", program))
    assert result.returncode == 0 and "locked by another process" in result.stderr and site.is_refreshed(program)


def test_rpm_cannot_start_between_the_comparison_and_the_rename(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.top))
    lock = Path(get_output("rpm", "--eval", "%{_rpmlock_path}").strip())
    assert lock.is_relative_to(site.top)
    get_output("rpm", "--initdb")
    program = site.install()
    hook = "subprocess.call(['rpm', '--rebuilddb'], stdin=subprocess.DEVNULL)\nrename()"
    result = run_process(*site.make_hooked_command(hook, program))
    assert result.returncode == 0 and "transaction lock" in result.stderr and site.is_refreshed(program)


def test_only_a_packaged_file_needs_the_package_managers_lock(site, monkeypatch):
    packaged, local = site.install("packaged"), site.install("local")
    monkeypatch.setattr(batch, "_SHORT_LOCK_TIMEOUT", 0.1)
    with hold_lock(site.add_to_package(packaged)):
        outcomes = sorted(
            batch.refresh_files(batch.Batch([str(site.bin)], Configuration(), None, 1), jobs.RefreshOptions())
        )
    assert [outcome.status for outcome in outcomes] == ["refreshed", "failed"]
    assert "a package manager holds" in outcomes[1].reason
    assert site.is_prepared(packaged) and site.is_refreshed(local) and not list_stages(site)


def test_a_maintainer_script_waits_neither_for_its_package_manager_nor_for_another_run(site):
    program = site.install()
    lock = site.add_to_package(program)
    (site.top / "state").mkdir()
    with open(site.top / "state/lock", "w") as state_lock:
        fcntl.flock(state_lock, fcntl.LOCK_EX)
        get_output(*WITH_LOCK, lock, "sh", "-ec", '"$@"; true', "sh", *site.make_command(program))
        assert site.is_refreshed(program)
        get_output(*WITH_LOCK, lock, *site.make_command(program, command="restore"))
    assert site.is_prepared(program)


def test_an_unlocked_replacement_during_the_rename_is_reported(site, enter_mounts):
    program, new = site.install(), site.bin / "new"
    new.write_text("version 2")
    enter_mounts()
    result = run_process(*site.make_hooked_command(f"real_rename('{new}', name)\nrename()", program))
    assert_refused(result, "another program replaced or removed it during the rename")


@pytest.mark.parametrize("rename_count", [0, 1, 2])
def test_a_later_run_recovers_from_a_kill(site, enter_mounts, rename_count):
    program, twin, other = site.install("a"), site.bin / "b", site.install("c")
    os.link(program, twin)
    enter_mounts()
    kill = f"if name != '{other}' and len(calls) >= {rename_count}: {KILL}"
    hook = f"rename()\n{kill}" if rename_count else f"{kill}\nrename()"
    assert_refused(run_process(*site.make_hooked_command(hook, site.bin, "--jobs", "1")), "was killed")
    assert get_output(program) == get_output(twin) == EXPECTED and site.is_refreshed(other)
    assert program.samefile(twin) == (rename_count != 1) and list_stages(site)
    assert site.get_statuses(site.bin) == {"a": "refreshed", "c": "refreshed"}
    assert program.samefile(twin) and program.stat().st_nlink == 2 and not list_stages(site)


def test_recovery_keeps_an_upgrade_that_followed_the_kill(site, enter_mounts):
    program, twin, new = site.install("a"), site.bin / "b", site.bin / "new"
    os.link(program, twin)
    new.write_text("version 2")
    enter_mounts()
    assert_refused(run_process(*site.make_hooked_command(f"rename()\n{KILL}", site.bin)), "was killed")
    new.rename(twin)
    assert site.get_statuses(site.bin) == {"a": "refreshed"}
    assert twin.read_text() == "version 2" and not list_stages(site)


def test_a_later_run_completes_the_hard_links_after_an_error(site, enter_mounts):
    program, twin = site.install("a"), site.bin / "b"
    os.link(program, twin)
    enter_mounts()
    hook = "if len(calls) == 2: raise OSError(5, 'Input/output error')\nrename()"
    assert_refused(run_process(*site.make_hooked_command(hook, site.bin)), "Input/output error")
    assert get_output(program) == get_output(twin) == EXPECTED
    assert site.get_statuses(site.bin) == {"a": "refreshed"} and program.samefile(twin) and not list_stages(site)


def test_hard_links_on_two_mounts_are_left_together(site):
    program, twin = site.install("a/program"), site.bin / "b/twin"
    twin.parent.mkdir()
    os.link(program, twin)
    with enter_mount_namespace():
        get_output("mount", "--bind", twin.parent, twin.parent)
        assert_refused(site.refresh(site.bin), "cross-device")
    assert site.is_prepared(program) and program.samefile(twin) and not list_stages(site)


@pytest.mark.parametrize("state", ["half exchanged", "upgrade exchanged"])
def test_a_version_1_stage_is_rolled_back(site, state):
    """Version 1 exchanged each slot of the stage with its name."""
    program, twin, stage = site.install("a"), site.bin / "b", site.bin / ".aslp-0123456789abcdef.stage"
    os.link(program, twin)
    stage.mkdir(0o700)
    get_output(*site.make_command("-o", stage / "0", program, command="restore"))
    os.link(stage / "0", stage / "1")
    identities = [get_identity(path.stat()) for path in (program, stage / "0")]
    (stage / "plan-1").write_text(json.dumps([[str(program), str(twin)], *identities]))
    if state == "upgrade exchanged":
        program.unlink()
        program.write_text("version 2")
    exchange_paths(stage / "0", program)
    assert site.refresh(site.bin).returncode == 0 and not list_stages(site) and site.is_refreshed(twin)
    assert program.samefile(twin) if state == "half exchanged" else program.read_text() == "version 2"


@pytest.mark.parametrize("file_system", ["tmpfs", "overlayfs"])
def test_a_full_disk(site, file_system):
    disk = site.top / "disk"
    disk.mkdir()
    with enter_mount_namespace():
        get_output("mount", "-t", "tmpfs", "-o", "size=256k,mode=755", "none", disk)
        for name in ("upper", "work"):
            (disk / name).mkdir()
        if file_system == "overlayfs":
            program = site.install()
            options = f"lowerdir={site.bin},upperdir={disk}/upper,workdir={disk}/work"
            get_output("mount", "-t", "overlay", "-o", options, "none", site.bin)
        else:
            get_output("mount", "--bind", disk / "upper", site.bin)
            program = site.install()
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 8192))
        assert_refused(site.refresh("-q", site.bin), "No space left", "free some space")
        assert site.is_prepared(program) and list(site.bin.iterdir()) == [program]
