"""`run` starts a program in a new layout, with the process state of a direct start."""

import os
import signal
import subprocess

import pytest
from installation import EXPECTED, SOURCE, build_prepared, prepared, site
from support import COMMAND, assert_refused, build_program, get_output, run_aslp, run_process

__all__ = ["prepared", "site"]  # fixtures

REPORTER = r"""
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
extern char **environ;
int anchor = 1;
int main(int argc, char **argv) {
    if (argc == 1) return printf("%td\n", (char *)&anchor - (char *)main) < 0;
    for (char **word = argv; *word; word++) printf("[%s]\n", *word);
    for (char **entry = environ; *entry; entry++) puts(*entry);
    for (int fd = 0; fd < 20; fd++) putchar(fcntl(fd, F_GETFD) < 0 ? '-' : 'o');
    char name[16];
    prctl(PR_GET_NAME, name);
    printf(" name=%s", name);
    sigset_t blocked, pending;
    sigpending(&pending);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        printf(" %d%d%d", action.sa_handler == SIG_IGN, sigismember(&blocked, number), sigismember(&pending, number));
    }
    printf("%c\n", getchar());
    if (argv[1][0] == 'k') raise(SIGTERM);
    return 42;
}
"""


@pytest.fixture(scope="module")
def reporter(tmp_path_factory):
    return build_prepared(tmp_path_factory.mktemp("run") / "reporter", REPORTER)


@pytest.mark.parametrize(
    "signals",
    [["--ignore-signal=HUP,INT", "--block-signal=USR1,CHLD"], ["--ignore-signal=PIPE,CHLD"], ["--ignore-signal=XFSZ"]],
    ids=" ".join,
)
def test_the_program_sees_what_a_direct_launch_sees(reporter, tmp_path, signals):
    (tmp_path / "numpy.py").write_text("raise SystemExit('imported the numpy of the program')")
    (tmp_path / "libz.so.1").write_text("not a library")
    variables = ["A=b=c", "PYTHONHOME=/absent", f"PYTHONPATH={tmp_path}", f"LD_LIBRARY_PATH={tmp_path}", "LC_ALL=C"]
    variables += ["ASLP_SAVED_A=1", "ASLP_IGNORED_SIGNALS=13,25", "not a name=1"]
    arguments = ["reporter", "--help", "--", "", "a b", "--padding", "\udcff"]
    before = ["env", "-i", *signals, f"PATH={reporter.parent}", *variables]
    direct, launched = (
        run_process(*before, *launcher, *arguments, input="x", errors="replace") for launcher in ([], [COMMAND, "run"])
    )
    assert (launched.returncode, launched.stdout, launched.stderr) == (42, direct.stdout, "")
    assert "name=reporter" in launched.stdout
    assert run_aslp("run", "--", reporter, "kill", input="x").returncode == -signal.SIGTERM


def test_each_launch_has_its_own_layout_and_the_file_is_untouched(reporter):
    before = reporter.read_bytes()
    assert len({get_output(COMMAND, "run", reporter) for _ in range(3)}) == 3
    assert reporter.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (["chmod", "u+s"], "set-id"),
        (["chmod", "g+s"], "set-id"),
        (["chmod", "a-x"], "may not be executed"),
        (["setcap", "cap_net_raw+p"], "capabilities"),
        (["rm"], "No such file"),
    ],
)
def test_privileges_are_refused_by_name(site, change, cause):
    program = site.install()
    get_output(*change, program)
    assert_refused(run_aslp("run", program), cause)


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (SOURCE, ["-Wl,-rpath,$ORIGIN/lib"], "$ORIGIN"),
        ('#include <dlfcn.h>\nint main() { return !dlopen("$ORIGIN/a.so", RTLD_NOW); }', [], "$ORIGIN"),
        ('#include <unistd.h>\nchar b[99]; int main() { return readlink("/proc/self/exe", b, 99); }', [], "/self/exe"),
        (SOURCE, ["-shared", "-fPIC"], "a library"),
    ],
    ids=["runpath", "dlopen", "readlink", "library"],
)
def test_a_dependence_on_its_own_path_is_refused_by_name(site, source, flags, cause):
    assert_refused(run_aslp("run", build_program(site.bin / "program", source, *flags)), cause)


def test_an_unknown_program(site):
    assert_refused(run_aslp("run", "absent", env={**os.environ, "PATH": str(site.bin)}), "on PATH")


def test_a_closed_standard_stream_stays_closed(reporter):
    direct, launched = (
        run_process("sh", "-c", '"$@" x <&- 2>&-', "sh", *prefix, reporter, errors="replace")
        for prefix in ([], [COMMAND, "run"])
    )
    assert "-o--" in direct.stdout and launched.stdout == direct.stdout


READ_LINK = '#include <unistd.h>\nchar path[99]; int find(void) { return readlink("/proc/self/exe", path, 99); }\n'
CALL_FIND = "int find(void); int main(void) { return find() < 0; }\n"
FILESYSTEM = "#include <filesystem>\nnamespace fs = std::filesystem;\nint main() { return fs::%s.empty(); }\n"


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (FILESYSTEM % 'read_symlink("/proc/self/exe")', []),
        (FILESYSTEM % 'canonical(std::string("/proc/self/exe"))', ["-O3", "-static"]),
        (FILESYSTEM % 'canonical(fs::path("/proc") / "self" / "exe")', []),
        (READ_LINK + CALL_FIND, ["-static"]),
        (READ_LINK + CALL_FIND, ["-static", "-m32"]),
        ('#include <unistd.h>\nint main() { char path[] = "/proc/self/exe"; return execl(path, "", nullptr); }', []),
        ('#include <cstdio>\nchar path[99]; int main(int pid, char **) { sprintf(path, "/proc/%d/exe", pid); }', []),
    ],
    ids=["libstdc++", "string", "components", "static", "static-32", "immediates", "pid"],
)
def test_a_program_that_names_proc_self_exe_is_refused(site, source, flags):
    program = build_program(site.bin / "program", source, *flags, compiler="gcc" if CALL_FIND in source else "g++")
    assert_refused(run_aslp("run", program), "/proc/self/exe")


def test_a_library_that_names_proc_self_exe_is_refused(site):
    library = build_program(site.bin / "libfind.so", READ_LINK, "-shared", "-fPIC")
    assert_refused(run_aslp("run", build_program(site.bin / "program", CALL_FIND, library)), f"its library {library}")


@pytest.mark.parametrize("flags", [["-static-pie"], ["-static", "-m32"]], ids=" ".join)
def test_static_glibcs_own_reference_is_allowed(site, flags):
    program = build_prepared(site.bin / "program", SOURCE, *flags)
    assert get_output(COMMAND, "run", program) == EXPECTED
    site.refresh(program)
    assert get_output(COMMAND, "run", program) == EXPECTED


def test_the_copy_keeps_an_opt_out(site):
    program = site.install()
    get_output(COMMAND, "optout", program)
    with subprocess.Popen([COMMAND, "run", program, "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"waiting\n"
        assert os.getxattr(f"/proc/{process.pid}/exe", "user.aslp") == b"off"
