"""Sampling the running system."""

import platform
import tempfile
from pathlib import Path

from aslp_rewrite.errors import AslpError

from .probe import Samples, build_probe, check_launches, read_addresses
from .tools import run_tool

_MACHINES = {"x86_64": "x86_64", "i386": "i386", "i486": "i386", "i586": "i386", "i686": "i386"}


def sample_running_system(launches: int, architecture: str | None = None, position_independent: bool = True) -> Samples:
    check_launches(launches)
    if platform.system() != "Linux" or platform.machine() not in _MACHINES:
        raise AslpError(f"this is {platform.system()} on {platform.machine()}", "run this on x86 Linux")
    architecture = architecture or _MACHINES[platform.machine()]
    with tempfile.TemporaryDirectory(prefix="aslp-entropy-") as directory:
        probe = build_probe(Path(directory), architecture, position_independent)
        hint = f"check that {architecture} programs run here, and that TMPDIR allows execution"
        _, output = run_tool([probe, str(launches)], hint)
    addresses = read_addresses(output, launches, "check the limits on processes and memory")
    return Samples(f"Linux {platform.release()}", architecture, position_independent, addresses)
