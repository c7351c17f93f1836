"""Sampling a kernel image, booted in QEMU with the probe as its first process."""

import os
import re
import tempfile
from pathlib import Path

from aslp_rewrite.errors import AslpError, StrPath, add_path_context

from .initramfs import pack_initramfs
from .probe import Samples, build_probe, check_launches, read_addresses
from .tools import run_tool

# The x86 boot protocol: Documentation/arch/x86/boot.rst in the kernel's source.
_MAGIC = slice(0x202, 0x206)
_XLOADFLAGS = 0x236
_XLF_KERNEL_64 = 1

_QEMU = "qemu-system-x86_64 -accel tcg -nic none -m 512 -nodefaults -display none -serial stdio -no-reboot"
# Without RDRAND, the guest has too few interrupts to seed its CSPRNG.
_CPU = "qemu64,+rdrand"
_BOOT_TIMEOUT, _TIMEOUT_PER_LAUNCH = 60, 0.25


def read_image_architecture(image: StrPath) -> str:
    if os.path.exists(image) and not os.path.isfile(image):
        raise AslpError("not a regular file", "name a bzImage, such as one from kernel/build", image)
    with open(image, "rb") as file:
        header = file.read(_XLOADFLAGS + 1)
    if len(header) <= _XLOADFLAGS or header[_MAGIC] != b"HdrS":
        raise AslpError("not an x86 Linux boot image", "name a bzImage, such as one from kernel/build", image)
    return "x86_64" if header[_XLOADFLAGS] & _XLF_KERNEL_64 else "i386"


def sample_kernel(
    image: StrPath,
    launches: int,
    architecture: str | None = None,
    position_independent: bool = True,
    boot_parameters: str = "",
) -> Samples:
    check_launches(launches)
    with add_path_context(image):
        native = read_image_architecture(image)
        architecture = architecture or native
        if (native, architecture) == ("i386", "x86_64"):
            raise AslpError("a 32-bit kernel cannot run an x86_64 probe", "leave out --arch")

    with tempfile.TemporaryDirectory(prefix="aslp-entropy-") as directory:
        probe = build_probe(Path(directory), architecture, position_independent)
        initramfs = Path(directory, "initramfs")
        initramfs.write_bytes(pack_initramfs({"/init": probe.read_bytes(), **_read_libraries(probe)}))
        console = _boot_image(image, initramfs, boot_parameters, launches)
    with add_path_context(image):
        addresses = read_addresses(console, launches, _format_requirements(architecture))
    return Samples(os.fspath(image), architecture, position_independent, addresses)


def _format_requirements(architecture: str) -> str:
    return f"use a kernel with an 8250 serial console, initramfs, futexes and {architecture} ELF programs built in"


def _read_libraries(probe: Path) -> dict[str, bytes]:
    _, listing = run_tool(["ldd", probe], "install libc-bin")
    paths = re.findall(r"(/\S+) \(0x", listing)
    if not paths:
        raise AslpError("ldd found none of the probe's libraries", "check that such programs run on this machine")
    return {path: Path(path).read_bytes() for path in paths}


def _boot_image(image: StrPath, initramfs: Path, boot_parameters: str, launches: int) -> str:
    # A message from the kernel could interleave with a sample, so loglevel=1 prints only a panic.
    parameters = f"console=ttyS0 loglevel=1 panic=-1 {boot_parameters} -- {launches}"
    command = [*_QEMU.split(), "-cpu", _CPU, "-kernel", image, "-initrd", initramfs, "-append", parameters]
    timeout = _BOOT_TIMEOUT + _TIMEOUT_PER_LAUNCH * launches
    status, console = run_tool(command, "install qemu-system-x86", timeout)
    if status is None:
        raise AslpError(f"the guest did not finish in {timeout:.0f} s", "check that it boots in QEMU", image)
    return console
