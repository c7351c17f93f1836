"""Compiles the launcher, which pyproject.toml cannot describe."""

import os
import shlex
import subprocess

from setuptools import Distribution, setup

# Importing setuptools provides distutils on Python 3.12 and later.
from distutils.command.build_scripts import build_scripts  # isort: skip

LAUNCHER_SOURCE = "cli/launcher.c"


class BuildLauncher(build_scripts):
    def run(self) -> None:
        os.makedirs(self.build_dir, exist_ok=True)
        command = shlex.split(os.environ.get("CC", "cc"))
        command += ["-O2", '-DMAIN_SCRIPT="aslp-rewrite-main"', LAUNCHER_SOURCE, "-o", f"{self.build_dir}/aslp-rewrite"]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise SystemExit(f"cannot compile {LAUNCHER_SOURCE}: {error}; install a C compiler") from error


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        """The wheel holds machine code, so it needs a platform tag."""
        return True


setup(scripts=[LAUNCHER_SOURCE], cmdclass={"build_scripts": BuildLauncher}, distclass=PlatformDistribution)
