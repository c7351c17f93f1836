"""A prepared program, and a directory to install copies of it in. These tests need root."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support import COMMAND, ROOT, build_program, get_output, run_aslp

NOBODY = 65534
SOURCE = r"""
#include <stdio.h>
#include <unistd.h>
int squares[4] = {0, 1, 4, 9};
const char *names[2] = {"even", "odd"};
__attribute__((noinline)) int square(int n) { return squares[n]; }
__attribute__((noinline)) const char *parity(int n) { return names[n % 2]; }
int main(int argc, char **argv) {
    if (argc > 1) { puts("waiting"); fflush(stdout); getchar(); }
    printf("%d %s\n", square(3), parity(square(3)));
    return 0;
}
"""
EXPECTED = "9 odd\n"


def build_prepared(path, source=SOURCE, *flags):
    build_program(path, source, *get_output(COMMAND, "flags").split(), *flags)
    get_output(COMMAND, "prepare", path)
    get_output("strip", path)
    return path


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    return build_prepared(tmp_path_factory.mktemp("prepared") / "program")


class Site:
    """An installation directory with its own configuration, manifests and dpkg database. Other users can enter it."""

    def __init__(self, top, prepared):
        self.top, self.prepared = top, prepared
        self.bin, self.manifests, self.config = top / "bin", top / "manifests", top / "refresh.conf"
        self.bin.mkdir()
        self.manifests.mkdir()
        self.config.touch()
        self.dpkg = top / "dpkg"
        (self.dpkg / "info").mkdir(parents=True)
        (self.dpkg / "lock").touch()
        (self.dpkg / "lock-frontend").touch()

    def install(self, name="program"):
        (self.bin / name).parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(self.prepared, self.bin / name))

    def make_command(self, *arguments, command="refresh"):
        return [COMMAND, command, "--config", str(self.config), *map(str, arguments)]

    def refresh(self, *arguments, **options):
        return run_aslp(*self.make_command(*arguments)[1:], **options)

    def get_statuses(self, *arguments):
        """Run `refresh --json`, and return each file's status by its base name."""
        report = json.loads(self.refresh("--json", *arguments).stdout)
        return {os.path.basename(file["path"]): file["status"] for file in report["files"]}

    def is_prepared(self, path):
        return path.read_bytes() == self.prepared.read_bytes()

    def is_refreshed(self, path):
        return not self.is_prepared(path) and get_output(path) == EXPECTED

    def list_temporary_files(self):
        return list(self.top.rglob(".aslp-*"))

    def make_system_python_command(self):
        """Return a command that any user can run, on the distribution's Python and without the analysis libraries."""
        for source, package in (("aslp_rewrite", "aslp_rewrite"), ("cli", "aslp_rewrite/cli")):
            shutil.copytree(ROOT / source, self.top / "tool" / package, ignore=shutil.ignore_patterns("__pycache__"))
        script = f"import sys; sys.path.insert(0, '{self.top}/tool')\n"
        script += "sys.modules.update(dict.fromkeys(['capstone', 'keystone', 'lief', 'elftools']))\n"
        return ["/usr/bin/python3", "-I", "-c", script + "from aslp_rewrite.cli.main import main; main()"]

    def make_hooked_command(self, hook, *arguments):
        """Run the Python in `hook` in place of each rename over an installed file, which it makes with `rename()`."""
        body = "".join(f"    {line}\n" for line in hook.splitlines())
        script = f"""
import os, signal, subprocess
from aslp_rewrite.cli.main import main
real_rename, calls = os.rename, []
def hooked_rename(slot, name):
    rename = lambda: real_rename(slot, name)
    if not os.path.exists(slot):
        return rename()
    calls.append(name)
{body}
os.rename = hooked_rename
main()
"""
        return [sys.executable, "-c", script, *self.make_command(*arguments)[1:]]

    def add_to_package(self, path):
        """Give `path` a checksum in this site's dpkg database, and return the path of that database's lock."""
        checksum = hashlib.md5(path.read_bytes()).hexdigest()
        with open(self.dpkg / "info/sample.md5sums", "a") as file:
            file.write(f"{checksum}  {str(path).lstrip('/')}\n")
        return self.dpkg / "lock"


@pytest.fixture
def site(prepared, monkeypatch):
    assert os.geteuid() == 0, "tests/system needs root; use tests/run"
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        monkeypatch.setenv("ASLP_STATE_DIR", f"{top}/state")
        monkeypatch.setenv("DPKG_ADMINDIR", f"{top}/dpkg")
        yield Site(Path(top), prepared)
    os.umask(umask)
