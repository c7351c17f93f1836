"""Stages the files of the runtime package and the full package, for dpkg or rpm to archive."""

import importlib.metadata
import re
import shutil
import subprocess
from pathlib import Path

from completions import render_bash_completion, render_zsh_completion
from manual import render_man_page

from aslp_rewrite.deploy.manifest import MANIFEST_DIRECTORY
from aslp_rewrite.deploy.refresh.configuration import CONFIGURATION_FILE

PACKAGING = Path(__file__).resolve().parent
SOURCE = PACKAGING.parent

_PRIVATE_DIRECTORY = "usr/lib/aslp-rewrite"
_SYSTEM_DEPENDENCIES = {"numpy", "xxhash", "zstandard"}
_DEBHELPER_COMMANDS = ("dh_aslp", "dh_aslp_postinst", "dh_aslp_check")


def stage_runtime_package(root: Path, debian: bool, date: str) -> None:
    for source, package in (("aslp_rewrite", "aslp_rewrite"), ("cli", "aslp_rewrite/cli")):
        shutil.copytree(
            SOURCE / source, root / _PRIVATE_DIRECTORY / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    units = "lib/systemd/system" if debian else "usr/lib/systemd/system"
    copies = {
        "main": f"{_PRIVATE_DIRECTORY}/main",
        "refresh.conf": CONFIGURATION_FILE.lstrip("/"),
        "cron/aslp-rewrite": "etc/cron.daily/aslp-rewrite",
        "systemd/aslp-refresh.service": f"{units}/aslp-refresh.service",
        "systemd/aslp-refresh.timer": f"{units}/aslp-refresh.timer",
        "systemd/refresh-after-crash": f"{_PRIVATE_DIRECTORY}/refresh-after-crash",
        "systemd/refresh-after-crash.conf": "usr/share/aslp-rewrite/refresh-after-crash.conf",
    }
    for source, destination in copies.items():
        _copy_file(PACKAGING / source, root / destination)
    _compile_launcher(root / "usr/bin/aslp-rewrite")
    for page in [SOURCE / "LICENSE", SOURCE / "README.md", *SOURCE.glob("docs/*.md")]:
        _copy_file(page, root / "usr/share/doc/aslp-rewrite" / page.relative_to(SOURCE))
    (root / MANIFEST_DIRECTORY.lstrip("/")).mkdir()
    _write_text(render_man_page(date), root / "usr/share/man/man1/aslp-rewrite.1")
    _write_text(render_bash_completion(), root / "usr/share/bash-completion/completions/aslp-rewrite")
    zsh_directory = "vendor-completions" if debian else "site-functions"
    _write_text(render_zsh_completion(), root / "usr/share/zsh" / zsh_directory / "_aslp-rewrite")


def stage_full_package(root: Path, debian: bool, date: str) -> None:
    for name in list_bundled_distributions():
        for file in importlib.metadata.files(name) or []:
            # Scripts lie outside the package directory, and RECORD lists them.
            if file.parts[0] != ".." and file.suffix != ".pyc" and file.name != "RECORD":
                _copy_file(Path(file.locate()), root / _PRIVATE_DIRECTORY / "bundled" / file)
    _copy_file(PACKAGING / "rpm/macros.aslp", root / "usr/lib/rpm/macros.d/macros.aslp")
    if debian:
        _copy_file(PACKAGING / "debhelper/aslp.pm", root / "usr/share/perl5/Debian/Debhelper/Sequence/aslp.pm")
        for name in _DEBHELPER_COMMANDS:
            script = PACKAGING / "debhelper" / name
            _copy_file(script, root / "usr/bin" / name)
            page = subprocess.check_output(["pod2man", "--center=Debhelper", f"--date={date}", script], text=True)
            _write_text(page, root / f"usr/share/man/man1/{name}.1")


def list_bundled_distributions() -> list[str]:
    """Return the dependencies that Linux distributions lack, which are copied from this Python environment."""
    required = [line for line in importlib.metadata.requires("aslp-rewrite") or [] if "extra" not in line]
    return sorted({re.split(r"[^\w.-]", line)[0] for line in required} - _SYSTEM_DEPENDENCIES)


def _compile_launcher(destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    script = f'-DMAIN_SCRIPT="../../{_PRIVATE_DIRECTORY}/main"'
    flags = ["-O2", "-D_FORTIFY_SOURCE=2", "-fstack-protector-strong", "-fPIE", "-pie", "-Wl,-z,relro,-z,now", "-s"]
    subprocess.run(["cc", *flags, script, SOURCE / "cli/launcher.c", "-o", destination], check=True)


def _copy_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def _write_text(text: str, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_text(text, encoding="utf-8")
