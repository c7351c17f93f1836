"""The estimates against distributions whose answers are known, and the command against real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from aslp_rewrite.entropy import REGIONS, Samples, build_report, render_scatter_plots
from aslp_rewrite.entropy.attack import compute_attack_times, format_duration
from aslp_rewrite.entropy.estimates import compute_chi_squared_tail, compute_distance_bits, estimate_entropy
from aslp_rewrite.entropy.guest import read_image_architecture
from aslp_rewrite.entropy.initramfs import pack_initramfs
from aslp_rewrite.entropy.probe import read_addresses
from aslp_rewrite.errors import AslpError

COMMAND = Path(sys.executable).with_name("aslp-rewrite")
LAUNCHES = 2000
PAGE = 4096


@pytest.fixture
def random_bits():
    generator = np.random.default_rng(1)
    return lambda bits: generator.integers(0, 1 << bits, LAUNCHES)


def run_entropy(*arguments, prefix=(), **options):
    return subprocess.run([*prefix, COMMAND, "entropy", *arguments], capture_output=True, text=True, **options)


def measure_regions(*arguments, prefix=()):
    result = run_entropy("--json", "--launches", "200", *arguments, prefix=prefix)
    assert result.returncode == 0, result.stderr
    (system,) = json.loads(result.stdout)["systems"]
    assert system["launches"] == 200
    return system["regions"]


def assert_refused(result, status, arguments):
    assert (result.returncode, result.stdout) == (status, "")
    assert len(result.stderr.splitlines()) == 1
    assert arguments in result.stderr


def write_boot_image(path, flags):
    path.write_bytes(bytes(0x202) + b"HdrS" + bytes(0x30) + bytes([flags]) + bytes(100))
    return path


@pytest.mark.parametrize(("bits", "alignment"), [(3, PAGE), (8, PAGE), (28, PAGE), (43, 16)])
def test_uniform_addresses_get_their_bits(random_bits, bits, alignment):
    estimate = estimate_entropy(0x10008 + random_bits(bits) * alignment)
    assert estimate.alignment == alignment
    assert estimate.bits == pytest.approx(bits, abs=0.01)
    assert estimate.min_entropy == pytest.approx(bits, abs=0.01)
    assert estimate.expected_guesses == pytest.approx((2**bits + 1) / 2, rel=0.01)
    assert not estimate.high_bits.rejected
    assert not estimate.low_bits.rejected


def test_constant_address_takes_one_guess():
    estimate = estimate_entropy(np.full(LAUNCHES, 0x400000))
    assert (estimate.bits, estimate.min_entropy, estimate.expected_guesses, estimate.high_bits) == (0, 0, 1, None)


def test_sum_of_two_offsets_has_a_bit_more_range_than_min_entropy(random_bits):
    estimate = estimate_entropy((random_bits(28) + random_bits(28)) * PAGE)
    assert estimate.high_bits.rejected
    assert estimate.bits == pytest.approx(29, abs=0.1)
    assert estimate.min_entropy == pytest.approx(28, abs=0.3)


def test_mostly_aligned_addresses_fail_the_test_of_low_bits(random_bits):
    pages = random_bits(28)
    pages[10:] &= ~31
    estimate = estimate_entropy(pages * PAGE)
    assert estimate.low_bits.rejected
    assert estimate.min_entropy == pytest.approx(23, abs=0.1)


def test_bits_that_never_vary_do_not_count(random_bits):
    assert estimate_entropy(random_bits(15) << 21 | random_bits(8) << 4).min_entropy == pytest.approx(23, abs=0.1)


def test_one_common_address_sets_the_min_entropy(random_bits):
    addresses = random_bits(35) * PAGE
    addresses[: LAUNCHES // 8] = addresses[0]
    assert estimate_entropy(addresses).min_entropy == pytest.approx(3)


def test_uniform_addresses_are_rejected_as_often_as_the_p_value_says(random_bits):
    p_values = np.array([estimate_entropy(random_bits(20)).high_bits.p for _ in range(400)])
    assert 20 <= (p_values < 0.1).sum() <= 60


@pytest.mark.parametrize(
    ("statistic", "degrees_of_freedom", "p"),
    [(3.841, 1, 0.05), (9.210, 2, 0.01), (18.307, 10, 0.05), (61.098, 31, 0.001)],
)
def test_chi_squared_tail_matches_the_tables(statistic, degrees_of_freedom, p):
    assert compute_chi_squared_tail(statistic, degrees_of_freedom) == pytest.approx(p, rel=0.001)


def test_distance_ignores_the_finer_bits_of_the_known_address(random_bits):
    code = random_bits(28) * PAGE
    heap = code + random_bits(10) * PAGE + random_bits(8) * 16
    assert compute_distance_bits(code, heap) == pytest.approx(10, abs=0.01)
    assert compute_distance_bits(heap, code) == pytest.approx(18, abs=0.01)


def test_report_names_the_region_that_determines_another(random_bits):
    addresses = {name: random_bits(28) * PAGE for name in REGIONS}
    addresses["libc"] = addresses["ld.so"] + 5 * PAGE
    regions = build_report(Samples("synthetic", "x86_64", True, addresses)).regions
    assert (regions["libc"].bits_left, regions["libc"].most_correlated_region) == (0, "ld.so")
    assert regions["stack"].bits_left == regions["stack"].estimate.bits


def test_distance_between_independent_regions_is_as_hard_to_guess_as_either(random_bits):
    report = build_report(Samples("synthetic", "x86_64", True, {name: random_bits(28) * PAGE for name in REGIONS}))
    assert report.libc_from_loader.bits == pytest.approx(29, abs=0.1)
    assert report.libc_from_loader.min_entropy == pytest.approx(28, abs=0.3)


def test_twenty_bits_take_the_times_of_the_paper(random_bits):
    addresses = random_bits(20)
    addresses[:2] = 0, (1 << 20) - 1
    times = compute_attack_times(estimate_entropy(addresses * PAGE), 151.7)
    assert round(times.break_in_seconds) == 3456
    assert round(times.worm_seconds / 3600) == 18


def test_worm_needs_under_a_minute_against_eight_bits(random_bits):
    assert 10 < compute_attack_times(estimate_entropy(random_bits(8) * PAGE), 151.7).worm_seconds < 60


def test_attack_times_follow_min_entropy_and_not_the_range(random_bits):
    addresses = random_bits(35) * PAGE
    addresses[: LAUNCHES // 8] = addresses[0]
    assert compute_attack_times(estimate_entropy(addresses), 1).break_in_seconds == pytest.approx(4.5)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (0.0066, "0.0066 s"),
        (119, "119 s"),
        (3456, "57.6 min"),
        (65665, "18.2 h"),
        (86400 * 400, "400 days"),
        (86400 * 365.25 * 12345, "12,345 years"),
        (86400 * 365.25 * 2e9, "2e+09 years"),
    ],
)
def test_duration_has_a_readable_unit(seconds, expected):
    assert format_duration(seconds) == expected


def test_plot_puts_systems_side_by_side(random_bits):
    narrow = {name: (1 << 46) + random_bits(20) * PAGE for name in REGIONS}
    wide = {name: random_bits(35) * PAGE for name in REGIONS}
    reports = [build_report(Samples("a <&> b", "x86_64", True, addresses)) for addresses in (narrow, wide)]
    paths = ElementTree.fromstring(render_scatter_plots(reports)).findall("{*}path")
    left, right = (
        np.array([dot.removesuffix("h.1").split() for dot in path.get("d").split("M")[1:]], int)
        for path in (paths[0], paths[len(paths) // 2])
    )
    assert left[:, 0].max() < right[:, 0].min()
    assert np.ptp(left[:, 1]) == 0
    assert np.ptp(right[:, 1]) > 100


def test_missing_launches_are_an_error_that_quotes_the_console():
    console = "sample" + " 1000" * len(REGIONS) + "\nKernel panic - not syncing\nreboot\n"
    with pytest.raises(AslpError, match=r"only 1 of 2 launches reported \(Kernel panic"):
        read_addresses(console, 2, "hint")


def test_cpio_unpacks_the_initramfs(tmp_path):
    files = {"/init": b"first", "/lib/deep/libc.so.6": b"second!"}
    subprocess.run(["cpio", "-i", "--quiet"], input=pack_initramfs(files), cwd=tmp_path, check=True)
    assert {name: (tmp_path / name[1:]).read_bytes() for name in files} == files
    assert os.access(tmp_path / "init", os.X_OK)


@pytest.mark.parametrize(("flags", "architecture"), [(0x7F, "x86_64"), (0x04, "i386")])
def test_architecture_comes_from_the_boot_header(tmp_path, flags, architecture):
    assert read_image_architecture(write_boot_image(tmp_path / "bzImage", flags)) == architecture


@pytest.mark.parametrize(("architecture", "address_bits"), [("x86_64", 47), ("i386", 32)])
def test_running_system_randomises_every_region_of_a_pie(architecture, address_bits):
    regions = measure_regions("--arch", architecture)
    assert list(regions) == list(REGIONS)
    assert all(region["bits"] > 6 and region["highest"] < 1 << address_bits for region in regions.values())
    assert (regions["stack"]["alignment"], regions["vdso"]["alignment"]) == (16, PAGE)


def test_fixed_address_code_has_no_bits():
    assert measure_regions("--no-pie")["code"]["bits"] == 0


def test_nothing_varies_with_randomisation_off():
    assert {region["bits"] for region in measure_regions(prefix=["setarch", "-R"]).values()} == {0}


@pytest.mark.parametrize(("arguments", "rate"), [([], 151.7), (["--guess-rate", "2.5e3"], 2500)])
def test_json_has_attack_times_at_the_guess_rate(arguments, rate):
    for region in measure_regions(*arguments).values():
        assert region["break_in_seconds"] == pytest.approx(region["expected_guesses"] / rate)
        assert region["worm_seconds"] == pytest.approx(19 * region["break_in_seconds"])


def test_table_has_attack_times_at_the_guess_rate():
    lines = run_entropy("--launches", "200", "--no-pie", "--guess-rate", "0.5").stdout.splitlines()
    assert lines[0].endswith("at 0.5 guesses a second")
    assert lines[1].split()[-2:] == ["break-in", "worm"]
    assert next(line for line in lines if line.startswith("code")).split()[-5:] == ["1", "2", "s", "38", "s"]


def test_table_and_plot(tmp_path):
    result = run_entropy("--launches", "200", "--plot", tmp_path / "plot.svg")
    assert result.returncode == 0
    assert [line[:12].strip() for line in result.stdout.splitlines()[2:-1]] == list(REGIONS)
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall("{*}path")) == 6


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--kernel", "absent"], 1, "absent: No such file"),
        (["--kernel", "."], 1, "not a regular file"),
        (["--kernel", "text"], 1, "not an x86 Linux boot image"),
        (["--kernel", "small", "--arch", "x86_64"], 1, "a 32-bit kernel cannot run"),
        (["--launches", "5"], 1, "at least 200"),
        (["--launches", "-5"], 2, "not a whole number"),
        *((["--guess-rate", rate], 2, "not a number of guesses") for rate in ("0", "-1", "nan", "inf", "1e-320", "x")),
        (["--append", "aslp=off"], 2, "needs --kernel"),
        (["--plot", "plot.png"], 2, "must end in .svg"),
        (["--plot", "absent/plot.svg"], 2, "no directory absent"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, arguments, status, message):
    (tmp_path / "text").write_text("not a kernel\n" * 100)
    write_boot_image(tmp_path / "small", 0)
    assert_refused(run_entropy(*arguments, cwd=tmp_path), status, message)


def test_missing_compiler_names_the_package(tmp_path):
    assert_refused(run_entropy(env={**os.environ, "PATH": str(tmp_path)}), 1, "install gcc")
