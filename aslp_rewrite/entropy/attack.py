"""The duration of a brute-force attack, in the model of the ASLP paper."""

import math
from dataclasses import dataclass

from .estimates import Estimate

# Guesses per second.
DEFAULT_GUESS_RATE = 151.7
WORM_HOST_COUNT = 500_000
# The worm starts on one host and has a hit list, so each break-in time doubles the infected hosts.
WORM_GENERATION_COUNT = math.ceil(math.log2(WORM_HOST_COUNT))

_SECONDS_PER_UNIT = {"years": 365.25 * 86_400, "days": 86_400, "h": 3_600, "min": 60, "s": 1}


@dataclass(frozen=True)
class AttackTimes:
    break_in_seconds: float
    worm_seconds: float


def compute_attack_times(estimate: Estimate, guess_rate: float) -> AttackTimes:
    """The mean times at `guess_rate` guesses per second against each host."""
    break_in_seconds = estimate.expected_guesses / guess_rate
    return AttackTimes(break_in_seconds, WORM_GENERATION_COUNT * break_in_seconds)


def format_duration(seconds: float) -> str:
    """Use the largest unit that `seconds` holds at least twice."""
    unit = next((unit for unit, size in _SECONDS_PER_UNIT.items() if seconds >= 2 * size), "s")
    value = seconds / _SECONDS_PER_UNIT[unit]
    return f"{value:,.0f} {unit}" if 100 <= value < 1e6 else f"{value:.3g} {unit}"
