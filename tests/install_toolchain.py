"""Installs current compilers, linkers and Python from conda-forge. Usage: install_toolchain.py DIRECTORY"""

import asyncio
import os
import sys

import rattler

PACKAGES = [
    "gcc_linux-64=16",
    "gxx_linux-64=16",
    "binutils_linux-64=2.46",
    "lld=22",
    "mold=2.40",
    "python=3.14",
]


async def install_packages(directory):
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, directory, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_packages(sys.argv[1]))
    # rattler's threads can still be running when the interpreter shuts down.
    os._exit(0)
