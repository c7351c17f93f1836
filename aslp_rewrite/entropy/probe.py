"""Building the probe, and reading what it prints."""

import re
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from aslp_rewrite.errors import AslpError
from aslp_rewrite.util.arrays import Int64Array, to_int64

from .tools import find_error_line, run_tool

REGIONS = ("stack", "heap", "mmap", "second mmap", "thread stack", "libc", "ld.so", "vdso", "code")
ARCHITECTURES = {"x86_64": "-m64", "i386": "-m32"}
# With fewer, the expected count of each chi-squared class would be too small.
MIN_LAUNCHES = 200

_SAMPLE = re.compile(rf"^sample((?: [0-9a-f]{{1,15}}){{{len(REGIONS)}}})$", re.MULTILINE)


@dataclass(frozen=True)
class Samples:
    """For each region, its address in every launch."""

    system: str
    architecture: str
    position_independent: bool
    addresses: dict[str, Int64Array]

    @property
    def launches(self) -> int:
        return len(self.addresses[REGIONS[0]])


def check_launches(launches: int) -> None:
    if launches < MIN_LAUNCHES:
        raise AslpError(f"{launches} launches are too few to test", f"ask for at least {MIN_LAUNCHES}")


def build_probe(directory: Path, architecture: str, position_independent: bool) -> Path:
    probe = directory / "probe"
    linking = ["-fpie", "-pie"] if position_independent else ["-fno-pie", "-no-pie"]
    hint = "install gcc and libc6-dev" + (" and gcc-multilib" if architecture == "i386" else "")
    with resources.as_file(resources.files(__package__) / "probe.c") as source:
        status, output = run_tool(
            ["gcc", ARCHITECTURES[architecture], "-O1", "-pthread", *linking, source, "-o", probe], hint
        )
    if status:
        raise AslpError(f"cannot compile the {architecture} probe ({find_error_line(output)})", hint)
    return probe


def read_addresses(output: str, launches: int, hint: str) -> dict[str, Int64Array]:
    rows = [[int(word, 16) for word in line.split()] for line in _SAMPLE.findall(output)]
    if len(rows) != launches:
        reason = find_error_line(_SAMPLE.sub("", output))
        raise AslpError(f"only {len(rows)} of {launches} launches reported ({reason})", hint)
    return dict(zip(REGIONS, to_int64(rows).T, strict=True))
