"""The exact keys of every JSON report, which scripts depend on."""

import json
import os
import shutil

import pytest
from support import CASES, build_program, get_output, read_symbol_addresses, run_aslp

SOURCE = """
static int first[9], second[9];
int main(int count, char **words) { return first[count]++ + second[count]++; }
"""


def read_report(*arguments, expected_status=0, **options):
    result = run_aslp(*arguments, "--json", **options)
    assert result.returncode == expected_status, result.stderr
    return json.loads(result.stdout)


def assert_keys(report, expected):
    assert list(report) == expected.split()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return build_program(tmp_path_factory.mktemp("json") / "original", SOURCE, "-g")


@pytest.fixture(scope="module")
def rewritten(original):
    assert run_aslp(original, "-o", original.with_name("rewritten"), "--seed", 1).returncode == 0
    return original.with_name("rewritten")


def test_rewrite_keys(original, tmp_path):
    report = read_report(original, "-o", tmp_path / "output")
    assert_keys(report, "source destination functions code_units objects data_units build_id notices")


def test_verify_keys(original, rewritten, tmp_path):
    corrupted = tmp_path / "corrupted"
    corrupted.write_bytes(rewritten.read_bytes().replace(b"libc.so.6", b"libc.so.7"))
    report = read_report("verify", original, corrupted, expected_status=1)
    assert_keys(report, "ok differences difference_count checked unchecked")
    assert_keys(report["differences"][0], "symbol original_address rewritten_address problem")
    assert set(report["checked"]) == {
        *("units", "segments", "alignments", "references", "instructions", "symbols", "bytes"),
        *("jump-table entries", "dynamic relocations", "GOT slots", "unwind pointers", "dynamic entries"),
    }


def test_corpus_keys(tmp_path):
    shutil.copy(CASES / "aliases.c", tmp_path)
    report = read_report("verify", "--corpus", tmp_path, "--seeds", 1)
    assert_keys(report, "passed failed skipped programs")
    assert_keys(report["programs"][0], "name build status reason seconds")


def test_inspect_keys(original, rewritten):
    report = read_report("inspect", original, rewritten)
    assert_keys(report, "file units sections tied segments bits gadgets")
    assert_keys(report["sections"][0], "name holds members units size largest_unit")
    assert_keys(report["tied"][0], "reason units members freed_by")
    assert_keys(report["bits"], "function object")
    for bits in report["bits"].values():
        assert_keys(bits, "address given_neighbour")
    assert_keys(report["gadgets"], "gadgets kept_address kept_distance")
    assert read_report("inspect", original)["gadgets"] is None


def test_refresh_and_restore_keys(original, tmp_path):
    options = {"env": {**os.environ, "ASLP_STATE_DIR": str(tmp_path / "state"), "DPKG_ADMINDIR": str(tmp_path)}}
    program = str(tmp_path / "program")
    assert run_aslp("prepare", original, "-o", program).returncode == 0
    refresh = ("refresh", "--config", os.devnull)
    commands = {"would refresh": (*refresh, "--dry-run"), "refreshed": refresh, "restored": ("restore",)}
    for status, command in commands.items():
        assert read_report(*command, program, **options) == {
            "version": 1,
            "totals": {status: 1, "skipped": 0, "failed": 0},
            "files": [{"path": program, "status": status, "reason": ""}],
        }


def test_locate_keys(original, rewritten):
    address = hex(read_symbol_addresses(rewritten)["main"])
    for report in (read_report("locate", rewritten, address), read_report("locate", rewritten, input=address)):
        assert_keys(report[0], "permuted shipped symbol offset source line")
        assert report[0]["shipped"] == read_symbol_addresses(original)["main"]


def test_debuginfo_keys(rewritten, tmp_path):
    report = read_report("debuginfo", rewritten, "-o", tmp_path / "debug")
    assert_keys(report, "destination made_from build_id")
    assert report["build_id"] in get_output("readelf", "-n", rewritten)


def test_entropy_keys():
    report = read_report("entropy", "--launches", 200)
    assert_keys(report, "systems")
    system = report["systems"][0]
    assert_keys(
        system, "system architecture position_independent launches guess_rate worm_hosts regions libc_from_loader"
    )
    estimate_keys = "lowest highest alignment bits min_entropy high_bits low_bits"
    estimate_keys += " expected_guesses break_in_seconds worm_seconds"
    assert_keys(system["libc_from_loader"], estimate_keys)
    assert list(system["regions"]) == [
        *("stack", "heap", "mmap", "second mmap", "thread stack"),
        *("libc", "ld.so", "vdso", "code"),
    ]
    assert_keys(system["regions"]["stack"], estimate_keys + " bits_left distance_bits")
    assert_keys(system["regions"]["stack"]["high_bits"], "chi_squared degrees_of_freedom p peak")
