"""`refresh` with untrusted directories, concurrent refreshes and files that it must not replace."""

import fcntl
import os
import re
import shutil
import subprocess
import time

import pytest
from installation import EXPECTED, NOBODY, prepared, site
from support import ROOT, assert_refused, get_output, run_process

from aslp_rewrite.deploy.refresh import batch, jobs
from aslp_rewrite.deploy.refresh.configuration import Configuration
from aslp_rewrite.deploy.refresh.locks import wait_until

__all__ = ["prepared", "site"]  # fixtures


def run_in_mount_namespace(script, *arguments):
    """`script` may mount; "$@" is the command."""
    return run_process("unshare", "--mount", "sh", "-ec", script, "sh", *arguments)


@pytest.mark.parametrize("change", [["chmod", "o+w"], ["chmod", "g+w"], ["chown", "1"], ["setfacl", "-m", "u:1:rwx"]])
def test_root_does_not_trust_a_directory_that_another_user_can_write(site, change):
    unsafe, safe = site.install("open/deep/program"), site.install("safe")
    get_output(*change, site.bin / "open")
    assert_refused(site.refresh(unsafe), "another user could replace")
    assert_refused(site.refresh(site.bin), "another user could replace")
    assert site.is_prepared(unsafe) and site.is_refreshed(safe)


def test_in_a_sticky_directory_root_trusts_only_what_it_owns(site):
    program = site.install("own/program")
    site.bin.chmod(0o1777)
    link = site.bin / "link"
    link.symlink_to("own")
    os.lchown(link, NOBODY, NOBODY)
    assert_refused(site.refresh(link / "program"), f"another user could replace {link}")
    assert site.is_prepared(program)
    os.lchown(link, 0, 0)
    assert site.refresh("link/../link/program", cwd=site.bin).returncode == 0
    assert site.is_refreshed(program)


def test_an_untrusted_directory_fails_only_for_a_prepared_file(site):
    mail = site.bin / "mail"
    (mail / "deep").mkdir(parents=True)
    mail.chmod(0o2775)
    (mail / "deep/message").write_text("text")
    shutil.copy("/bin/true", mail)
    for path in (site.bin, mail):
        result = site.refresh(path)
        assert (result.returncode, result.stderr, result.stdout) == (0, "", "refreshed: 0, skipped: 0, failed: 0\n")
    program = site.install("mail/deep/program")
    assert_refused(site.refresh(mail), f"{program}: another user could replace")
    assert site.is_prepared(program)


def test_root_obeys_no_configuration_that_another_user_can_edit(site):
    site.config.chmod(0o666)
    assert_refused(site.refresh(site.install()), "another user could edit it")


def test_a_hard_link_outside_the_paths(site):
    program = site.install()
    os.link(program, site.top / "outside")
    assert_refused(site.refresh(site.bin), "hard link")
    assert site.is_prepared(program) and program.samefile(site.top / "outside")


@pytest.mark.parametrize(("flag", "name"), [("i", "program"), ("a", "program"), ("a", ".")])
def test_immutable_and_append_only(site, flag, name):
    program = site.install()
    get_output("chattr", f"+{flag}", site.bin / name)
    try:
        assert_refused(site.refresh(program), "immutable or append-only")
    finally:
        get_output("chattr", f"-{flag}", site.bin / name)
    assert site.is_prepared(program) and not site.list_temporary_files()


def test_files_whose_contents_are_appraised(site):
    signed, summed = site.install("signed"), site.install("summed")
    os.setxattr(signed, "security.ima", b"\x04\x04" + bytes(32))
    (site.bin / ".summed.hmac").touch()
    assert_refused(site.refresh(signed), "IMA")
    assert_refused(site.refresh(summed), ".summed.hmac")
    assert site.is_prepared(signed) and site.is_prepared(summed)


def test_a_read_only_mount(site):
    script = f'mount --bind -o ro {site.bin} {site.bin}; "$@"'
    assert_refused(run_in_mount_namespace(script, *site.make_command(site.install())), "read-only mount")


def test_hard_links_in_the_lower_layer_of_an_overlay(site):
    os.link(site.install(), site.bin / "twin")
    script = f"""
        cd {site.top}; mkdir upper work; mount -t overlay -o lowerdir=bin,upperdir=upper,workdir=work none bin
        "$@"; test bin/program -ef bin/twin; bin/twin"""
    assert (
        run_in_mount_namespace(script, *site.make_command(site.bin)).stdout
        == "refreshed: 1, skipped: 0, failed: 0\n" + EXPECTED
    )


def test_a_mode_that_changes_during_the_smoke_test_is_kept(site):
    program = site.install()
    program.chmod(0o4755)
    site.config.write_text(f'[{program}]\ntest = "$ASLP_FILE" && chmod u-s {program}\ntest-user = root\n')
    assert site.get_statuses(program) == {"program": "skipped"}
    assert program.stat().st_mode & 0o7777 == 0o755


def test_a_stopped_run_cleans_up_and_another_leaves_a_live_one_alone(site):
    slow, quick = site.install("slow"), site.install("quick")
    site.config.write_text(f'[{slow}]\ntest = "$ASLP_FILE"; sleep 60\n')
    with subprocess.Popen(site.make_command(slow), stderr=subprocess.PIPE, text=True) as first:
        while len(site.list_temporary_files()) < 2:
            assert first.poll() is None
            time.sleep(0.02)
        assert site.refresh(quick, env={**os.environ, "ASLP_STATE_DIR": str(site.top / "other")}).returncode == 0
        assert len(site.list_temporary_files()) == 2
        first.terminate()
        assert first.communicate(timeout=20)[1] == "aslp-rewrite: interrupted\n"
    assert site.is_prepared(slow) and not site.list_temporary_files()


@pytest.mark.parametrize("states", ["aaa", "abc"])
def test_concurrent_refreshes(site, states):
    programs = [site.install(str(number)) for number in range(12)]
    runs = [
        subprocess.Popen(site.make_command("-q", site.bin), env={**os.environ, "ASLP_STATE_DIR": site.top / state})
        for state in states
    ]
    assert [process.wait() for process in runs] == [0, 0, 0]
    assert all(map(site.is_refreshed, programs)) and not site.list_temporary_files()


def test_a_refresh_waits_for_another_but_with_a_timeout(site, monkeypatch):
    program = site.install()
    monkeypatch.setattr(batch, "_SHORT_LOCK_TIMEOUT", 0.5)
    (site.top / "state").mkdir()
    with open(site.top / "state/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        started = time.monotonic()
        list(batch.refresh_files(batch.Batch([str(program)], Configuration(), None, 1), jobs.RefreshOptions()))
    assert time.monotonic() - started >= 0.5 and site.is_refreshed(program)


def test_another_users_stale_stage_is_ignored(site):
    program = site.install()
    site.bin.chmod(0o1777)
    foreign_stage = site.bin / ".aslp-0123456789abcdef.stage"
    foreign_stage.mkdir()
    os.chown(foreign_stage, NOBODY, NOBODY)
    shutil.copy(program, foreign_stage / "0")
    assert site.refresh(program).returncode == 0
    assert (foreign_stage / "0").exists()


@pytest.mark.parametrize("restriction", ["chmod 711 program", "setfacl -m u:1:- program"])
def test_other_processes_of_the_test_user_cannot_read_a_restricted_layout(site, restriction):
    program, fifo = site.install(), site.top / "fifo"
    get_output(*restriction.split(), cwd=site.bin)
    get_output("setfacl", "-d", "-m", f"u:{NOBODY}:rx", site.bin)
    os.mkfifo(fifo)
    fifo.chmod(0o666)
    site.config.write_text(f'[{program}]\ntest = cat "$ASLP_FILE" && exec "$ASLP_FILE" wait 0<>{fifo}\n')
    other_process = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    with subprocess.Popen(site.make_command("-q", program)) as refresh:
        assert wait_until(lambda: find_processes(f"{site.bin}/.aslp-"), 60)
        [pid], [copy] = find_processes(f"{site.bin}/.aslp-"), site.bin.glob("*.test")
        results = [
            run_process("cat", path, **other_process, errors="replace")
            for path in (copy, f"/proc/{pid}/exe", f"/proc/{pid}/maps")
        ]
        fifo.write_text("\n")
    assert [(result.returncode, result.stdout) for result in results] == [(1, "")] * 3
    assert refresh.returncode == 0 and site.is_refreshed(program)


def find_processes(command_prefix):
    return run_process("pgrep", "-f", f"^{command_prefix}").stdout.split()


def test_the_services_capabilities_keep_every_attribute(site):
    unit = (ROOT / "packaging/systemd/aslp-refresh.service").read_text()
    capabilities = " ".join(re.findall(r"^CapabilityBoundingSet=(.*)", unit, re.MULTILINE)).lower().split()
    program, attributes = site.install(), {"trusted.note": b"a", "security.note": b"b", "user.note": b"c"}
    for name, value in attributes.items():
        os.setxattr(program, name, value)
    bounding_set = ",".join(["-all", *(name.replace("cap_", "+") for name in capabilities)])
    get_output("setpriv", f"--bounding-set={bounding_set}", "--no-new-privs", *site.make_command(program))
    assert site.is_refreshed(program)
    assert {name: os.getxattr(program, name) for name in os.listxattr(program)} == attributes
