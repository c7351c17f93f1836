"""The estimates for every region of one system, as JSON and as a table."""

from dataclasses import dataclass

from aslp_rewrite.util.text_table import TextTable

from .attack import DEFAULT_GUESS_RATE, WORM_HOST_COUNT, compute_attack_times, format_duration
from .estimates import Estimate, Uniformity, compute_distance_bits, compute_distances, estimate_entropy
from .probe import Samples

_COLUMN_TITLES = (
    *("region", "bits", "min-entropy", "bits left", "given", "p, high bits", "p, low bits"),
    *("guesses", "break-in", "worm"),
)


@dataclass(frozen=True)
class RegionEntropy:
    estimate: Estimate
    distance_bits: dict[str, float]

    @property
    def most_correlated_region(self) -> str:
        """The other region whose distance from this one has the fewest bits."""
        return min(self.distance_bits, key=self.distance_bits.__getitem__)

    @property
    def bits_left(self) -> float:
        return min(self.estimate.bits, *self.distance_bits.values())


@dataclass(frozen=True)
class EntropyReport:
    samples: Samples
    regions: dict[str, RegionEntropy]
    libc_from_loader: Estimate
    guess_rate: float

    def to_json(self) -> dict[str, object]:
        return {
            "system": self.samples.system,
            "architecture": self.samples.architecture,
            "position_independent": self.samples.position_independent,
            "launches": self.samples.launches,
            "guess_rate": self.guess_rate,
            "worm_hosts": WORM_HOST_COUNT,
            "regions": {name: _serialize_region(region, self.guess_rate) for name, region in self.regions.items()},
            "libc_from_loader": _serialize_estimate(self.libc_from_loader, self.guess_rate),
        }

    def format_table(self) -> list[str]:
        samples, distance = self.samples, self.libc_from_loader
        kind = "PIE" if samples.position_independent else "fixed-address"
        rows = [_format_row(name, region, self.guess_rate) for name, region in self.regions.items()]
        title = (
            f"{samples.system}: {samples.launches:,} launches of a {kind} {samples.architecture} program; "
            f"times at {self.guess_rate:g} guesses a second"
        )
        return [
            *TextTable(title, list(_COLUMN_TITLES), rows).format_lines(),
            f"libc's distance from ld.so: {distance.bits:.1f} bits, min-entropy {distance.min_entropy:.1f}",
        ]


def build_report(samples: Samples, guess_rate: float = DEFAULT_GUESS_RATE) -> EntropyReport:
    regions = {}
    for name, addresses in samples.addresses.items():
        others = {other: known for other, known in samples.addresses.items() if other != name}
        bits = {other: compute_distance_bits(addresses, known) for other, known in others.items()}
        regions[name] = RegionEntropy(estimate_entropy(addresses), bits)
    libc_distances = compute_distances(samples.addresses["libc"], samples.addresses["ld.so"])
    return EntropyReport(samples, regions, estimate_entropy(libc_distances), guess_rate)


def _serialize_estimate(estimate: Estimate, guess_rate: float) -> dict[str, object]:
    times = compute_attack_times(estimate, guess_rate)
    return {
        "lowest": estimate.lowest,
        "highest": estimate.highest,
        "alignment": estimate.alignment,
        "bits": estimate.bits,
        "min_entropy": estimate.min_entropy,
        "high_bits": _serialize_uniformity(estimate.high_bits),
        "low_bits": _serialize_uniformity(estimate.low_bits),
        "expected_guesses": estimate.expected_guesses,
        "break_in_seconds": times.break_in_seconds,
        "worm_seconds": times.worm_seconds,
    }


def _serialize_uniformity(test: Uniformity | None) -> dict[str, object] | None:
    if test is None:
        return None
    return {
        "chi_squared": test.chi_squared,
        "degrees_of_freedom": test.degrees_of_freedom,
        "p": test.p,
        "peak": test.peak,
    }


def _serialize_region(region: RegionEntropy, guess_rate: float) -> dict[str, object]:
    return {
        **_serialize_estimate(region.estimate, guess_rate),
        "bits_left": region.bits_left,
        "distance_bits": region.distance_bits,
    }


def _format_row(name: str, region: RegionEntropy, guess_rate: float) -> list[str]:
    estimate = region.estimate
    times = compute_attack_times(estimate, guess_rate)
    return [
        name,
        f"{estimate.bits:.1f}",
        f"{estimate.min_entropy:.1f}",
        f"{region.bits_left:.1f}",
        region.most_correlated_region if region.bits_left < estimate.bits else "any",
        _format_test_result(estimate.high_bits),
        _format_test_result(estimate.low_bits),
        f"{estimate.expected_guesses:.0f}" if estimate.expected_guesses < 1e5 else f"{estimate.expected_guesses:.1e}",
        format_duration(times.break_in_seconds),
        format_duration(times.worm_seconds),
    ]


def _format_test_result(test: Uniformity | None) -> str:
    if test is None:
        return "-"
    return "not uniform" if test.rejected else f"{test.p:.3f}"
