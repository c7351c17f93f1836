"""Times commands side by side, and prints Markdown tables."""

import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | Path]

_MAX_ROUNDS = 25


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.megabytes:,.0f} MB"


def run_once(command: Command, directory: Path) -> Cost:
    """GNU time starts the command, since a child of this larger process would inherit its peak memory."""
    with tempfile.NamedTemporaryFile("r") as report:
        timed = ["/usr/bin/time", "--format=%M", f"--output={report.name}", *command]
        started = time.perf_counter()
        subprocess.run(timed, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        return Cost(time.perf_counter() - started, int(report.read()) / 1024)


def measure_median(commands: Sequence[Command], directory: Path, seconds: float) -> list[Cost]:
    """Return the median cost of each of `commands`, repeated for about `seconds`.

    The commands alternate, so that other load on the machine affects them equally.
    """
    costs: list[list[Cost]] = [[] for _ in commands]
    for _ in range(_MAX_ROUNDS):
        for command, command_costs in zip(commands, costs, strict=True):
            if sum(cost.seconds for cost in command_costs) < seconds:
                command_costs.append(run_once(command, directory))
    return [sorted(command_costs)[len(command_costs) // 2] for command_costs in costs]


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
