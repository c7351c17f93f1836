"""File selection, preserved metadata, smoke tests and reports of `refresh`."""

import json
import os
import shutil
import subprocess

import pytest
from installation import EXPECTED, NOBODY, SOURCE, build_prepared, prepared, site
from support import COMMAND, FIXED, assert_refused, assert_usage_error, build_program, get_output, run_aslp, run_process

__all__ = ["prepared", "site"]  # fixtures


def test_each_refresh_gives_another_working_layout(site):
    program = site.install()
    layouts = set()
    for _ in range(3):
        assert site.refresh(program).stdout == "refreshed: 1, skipped: 0, failed: 0\n"
        assert site.is_refreshed(program)
        layouts.add(program.read_bytes())
    assert len(layouts) == 3
    assert not site.list_temporary_files()


def test_a_directory_is_searched_and_other_files_are_skipped(site):
    deep = site.install("a/b/deep")
    unpacking = site.install("new.dpkg-new")
    build_program(site.bin / "unprepared", SOURCE)
    get_output("objcopy", "--only-keep-debug", deep, site.bin / "split.debug")
    (site.bin / "cut").write_bytes(site.prepared.read_bytes()[:100])
    (site.bin / "empty").touch()
    os.mkfifo(site.bin / "fifo")
    outside = shutil.copy(site.prepared, site.top / "outside")
    (site.bin / "link").symlink_to(outside)
    (site.bin / "loop").symlink_to(site.top)
    assert site.get_statuses(site.bin) == {"deep": "refreshed"}
    assert site.is_refreshed(deep) and site.is_prepared(outside) and site.is_prepared(unpacking)
    named = site.get_statuses(site.bin / "unprepared", site.bin / "fifo", site.bin / "cut", site.bin / "absent")
    assert named == dict.fromkeys(["unprepared", "fifo", "cut", "absent"], "failed")
    assert_refused(site.refresh(site.bin / "unprepared"), "it has no map")


def test_owner_mode_attributes_and_links_survive_refresh_and_restore(site):
    program, twin, link = site.install(), site.bin / "other" / "twin", site.bin / "link"
    twin.parent.mkdir()
    os.link(program, twin)
    link.symlink_to("program")
    os.chown(program, 1, 2)
    get_output("setfacl", "-m", "u:3:rx", program)
    get_output("setfacl", "-d", "-m", "u:4:rx", site.bin)
    program.chmod(0o6755)
    os.setxattr(program, "user.note", b"kept")
    get_output("setcap", "cap_net_raw+p", program)
    plain = site.install("plain")
    get_output("setfacl", "-b", plain)

    def read_metadata():
        status = program.stat()
        attributes = {name: os.getxattr(program, name) for name in os.listxattr(program)}
        return status.st_mode, status.st_uid, status.st_gid, status.st_nlink, status.st_mtime_ns, attributes

    before = read_metadata()
    assert len(before[-1]) == 3
    assert site.refresh(link, twin, plain).returncode == 0
    assert site.is_refreshed(program) and read_metadata() == before and program.samefile(twin) and link.is_symlink()
    assert os.listxattr(plain) == []
    assert run_aslp("restore", site.bin).returncode == 0
    assert site.is_prepared(program) and read_metadata() == before and program.samefile(twin)


@pytest.mark.parametrize("link_count", [1, 2])
def test_a_running_process_sees_what_a_package_upgrade_leaves(site, link_count):
    program = site.install()
    if link_count == 2:
        os.link(program, site.bin / "first")
    with subprocess.Popen([program, "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "waiting\n"
        (site.top / "pid").write_text(f"{process.pid}\n")
        for command in ("refresh", "restore"):
            get_output(*site.make_command(site.bin, command=command))
            assert os.readlink(f"/proc/{process.pid}/exe") == f"{program} (deleted)"
            assert get_output("head", "-1", f"/proc/{process.pid}/maps").endswith(f" {program} (deleted)\n")
            get_output("/sbin/start-stop-daemon", "--status", "--pidfile", site.top / "pid", "--exec", program)
        assert process.communicate("\n")[0] == EXPECTED


def test_arguments_after_a_double_dash_are_paths(site):
    named, configured = site.install("-v"), site.install("configured")
    site.config.write_text(f"path = {configured}\n")
    assert site.refresh("-q", "--", "-v", cwd=site.bin).returncode == 0
    assert site.is_refreshed(named) and site.is_prepared(configured)
    assert run_aslp("restore", "--", "-v", cwd=site.bin).returncode == 0 and site.is_prepared(named)
    assert_refused(site.refresh("--", "--", cwd=site.bin), "--: No such file")


def test_hard_links_take_a_linear_number_of_system_calls(site):
    def count_calls(link_count):
        program = site.install(f"{link_count}/0/program")
        for index in range(1, link_count):
            (site.bin / f"{link_count}/{index}").mkdir()
            os.link(program, site.bin / f"{link_count}/{index}/program")
        trace = site.top / "trace"
        get_output("strace", "-f", "-e", "trace=%file", "-o", trace, *site.make_command(site.bin / str(link_count)))
        assert site.is_refreshed(program) and program.stat().st_nlink == link_count
        return trace.read_text().count(str(site.bin))

    assert count_calls(200) < 4.4 * count_calls(50)


def test_one_failure_does_not_stop_the_rest(site):
    first, damaged, last = site.install("a"), site.install("b"), site.install("c")
    damaged.write_bytes(before := damaged.read_bytes().replace(b"waiting", b"WAITING"))
    assert_refused(site.refresh(site.bin, "--jobs", "1"), f"{damaged}: its map no longer matches")
    assert site.is_refreshed(first) and site.is_refreshed(last) and damaged.read_bytes() == before


def test_dry_run_changes_nothing(site):
    program = site.install()
    assert f"{program}: would refresh\n" in site.refresh("--dry-run", site.bin).stdout
    assert site.is_prepared(program) and not (site.top / "state").exists()


def test_new_takes_only_files_in_their_original_layout(site):
    site.refresh(site.install("old"))
    site.install("new")
    assert site.get_statuses("--new", site.bin) == {"old": "skipped", "new": "refreshed"}


def test_without_a_path_manifests_and_configuration_decide(site):
    listed, extra, excluded, unlisted = map(site.install, ["listed", "more/extra", "lib.so.1.2", "unlisted"])
    (site.bin / "lib.so.1").symlink_to("lib.so.1.2")
    lost = site.install("lost")
    get_output("objcopy", "--remove-section=.aslp", lost)
    (site.manifests / "a.list").write_text("relative/path\n")
    (site.manifests / "b.list").write_text(f"version = 1\n{listed}\n{excluded}\n{lost}\n{site.bin}/gone\n")
    site.config.write_text(f"path = {extra.parent}\nexclude = {site.bin}/*.so.1\n")
    result = site.refresh("--manifests", site.manifests)
    assert (result.returncode, result.stdout) == (1, "refreshed: 2, skipped: 1, failed: 3\n")
    for message in ("a.list:1: ", "lost: a manifest lists it, but it has lost its map", "it is missing"):
        assert message in result.stderr
    assert site.is_refreshed(listed) and site.is_refreshed(extra)
    assert site.is_prepared(excluded) and site.is_prepared(unlisted)


def test_logs_suit_cron_and_the_journal(site):
    result = site.refresh("--quiet", site.install())
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    with open(site.top / "journal", "w+") as journal:
        status = os.fstat(journal.fileno())
        environment = {**os.environ, "JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        subprocess.run(site.make_command("-q", site.bin / "absent"), stderr=journal, env=environment)
    assert (site.top / "journal").read_text().startswith("<3>aslp-rewrite: ")
    assert_refused(site.refresh(site.bin / "absent", env=environment), "absent: No such file")


def test_control_characters_in_names_are_escaped(site):
    name = "a b\n\x1b[31m$(touch x)\udcff"
    program = site.install(name)
    site.config.write_text(f'[{site.bin}]\ntest = "$ASLP_FILE"\n')
    output = site.refresh("-v", site.bin).stdout
    assert output.count("\n") == 2 and "\x1b" not in output and site.is_refreshed(program)
    assert json.loads(site.refresh("--json", site.bin).stdout)["files"][0]["path"] == str(program)


def test_a_smoke_test_sees_the_new_layout_as_nobody_with_no_set_id(site):
    program, seen = site.install(), site.top / "seen"
    program.chmod(0o4755)
    seen.mkdir()
    os.chown(seen, NOBODY, NOBODY)
    command = f'"$ASLP_FILE" && cp "$ASLP_FILE" {seen}/copy && test ! -u "$ASLP_FILE" && id -u >{seen}/id'
    site.config.write_text(f"[{program}]\ntest = {command} && id -G >>{seen}/id\n")
    assert site.refresh(program).returncode == 0
    assert (seen / "copy").read_bytes() == program.read_bytes()
    assert (seen / "id").read_text().split() == [str(NOBODY)] * 2
    site.config.write_text(f'[{program}]\ntest = test "$(id -u)" = 0 && "$ASLP_FILE"\ntest-user = root\n')
    assert site.refresh(program).returncode == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('test = "$ASLP_FILE"; exit 3', "failed with status 3 (9 odd)"),
        ('test = "$ASLP_FILE"; sleep 100\ntest-timeout = 1', "did not end within 1 s"),
        ('test = "$ASLP_FILE"\ntest-user = no-such-user', "no user no-such-user"),
    ],
)
def test_a_failed_smoke_test_leaves_the_file_unchanged(site, settings, message):
    program = site.install()
    site.config.write_text(f"[{program}]\n{settings}\n")
    assert_refused(site.refresh(program), message)
    assert site.is_prepared(program) and not site.list_temporary_files()


def test_an_ordinary_user_on_the_distributions_python(site):
    command, program, foreign = site.make_system_python_command(), site.install(), site.install("foreign")
    home = site.top / "home"
    home.mkdir()
    for path in (site.bin, program, home):
        os.chown(path, NOBODY, NOBODY)
    user = {
        "user": NOBODY,
        "group": NOBODY,
        "extra_groups": [],
        "env": {"HOME": str(home), "DPKG_ADMINDIR": str(site.dpkg)},
        "cwd": "/",
    }
    assert_refused(run_process(*command, "refresh", "--config", site.config, site.bin, **user), "foreign: its owner")
    assert site.is_refreshed(program) and site.is_prepared(foreign)
    assert (home / ".local/state/aslp-rewrite").stat().st_mode & 0o777 == 0o700
    assert get_output(*command, "run", program, **user) == EXPECTED
    get_output(*command, "restore", program, **user)
    assert site.is_prepared(program)


@pytest.mark.parametrize("flags", [("-m32",), ("-static", *FIXED)])
def test_other_kinds_of_program(site, flags):
    program = build_prepared(site.bin / "program", SOURCE, *flags)
    before = program.read_bytes()
    assert site.get_statuses(program) == {"program": "refreshed"}
    assert get_output(program) == get_output(COMMAND, "run", program) == EXPECTED
    get_output(COMMAND, "restore", program)
    assert program.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["refresh", ""], "PATH is empty"),
        (["refresh", "--jobs", "0"], "--jobs: '0' is not"),
        (["refresh", "--check", "--dry-run"], "not allowed with argument --check"),
        (["restore"], "PATH or --all"),
        (["restore", "a", "b", "-o", "c"], "-o takes one"),
        (["prepare", "a", "b", "-o", "c"], "-o takes one"),
        (["prepare", "--check", "a"], "--check need --package"),
        (["prepare", "--package", "../x", "a"], "--package: '../x' is"),
        (["run"], "PROGRAM"),
    ],
)
def test_a_usage_error_has_status_2(arguments, message):
    assert_usage_error(run_aslp(*arguments), message)
