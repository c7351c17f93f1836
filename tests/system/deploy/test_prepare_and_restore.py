"""`prepare`, `prepare --package`, `restore` and `refresh --check`."""

import hashlib
import os
import shutil

import pytest
from elftools.elf.elffile import ELFFile
from installation import EXPECTED, SOURCE, prepared, site
from support import (
    COMMAND,
    ROOT,
    assert_refused,
    build_program,
    get_output,
    read_symbol_addresses,
    run_aslp,
    run_process,
)

from aslp_rewrite.deploy.manifest import read_manifest

__all__ = ["prepared", "site"]  # fixtures

GREETER = ROOT / "packaging/examples/greeter"
MANIFESTS = "usr/share/aslp-rewrite/manifests"


def test_prepare_is_deterministic_and_keeps_hard_links(site):
    program, twin, copy = build_program(site.bin / "program", SOURCE, "-g"), site.bin / "twin", site.bin / "copy"
    os.link(program, twin)
    get_output(COMMAND, "prepare", program, "-o", copy)
    assert_refused(run_aslp("prepare", program, program), "1 more hard link")
    assert_refused(run_aslp("prepare", site.config, program, twin), "not an ELF file")
    assert program.read_bytes() == copy.read_bytes() and program.samefile(twin)
    assert ".rela.text" not in get_output("readelf", "-SW", program)


@pytest.mark.parametrize("strip", [["strip"], ["eu-strip", "-f", "split.debug"], ["true"]], ids=lambda words: words[0])
def test_restore_gives_the_prepared_bytes(site, strip):
    program = build_program(site.bin / "program", SOURCE, "-g")
    get_output(COMMAND, "prepare", program)
    get_output(*strip, program, cwd=site.bin)
    before = program.read_bytes()
    get_output(COMMAND, "restore", program)
    assert program.read_bytes() == before
    for _ in range(3):
        assert site.get_statuses(site.bin) == {"program": "refreshed"}
    assert get_output(program) == EXPECTED and ".debug_info" not in get_output("readelf", "-SW", program)
    get_output(COMMAND, "restore", program, "-o", site.top / "original")
    assert (site.top / "original").read_bytes() == before != program.read_bytes()
    get_output(COMMAND, "restore", program)
    assert program.read_bytes() == before


def test_debug_info_that_an_ordinary_rewrite_kept_is_never_lost(site):
    program, garbage = build_program(site.bin / "program", SOURCE, "-g"), site.top / "junk"
    get_output(COMMAND, program, "-o", program)
    assert site.get_statuses(program) == {"program": "refreshed"}
    assert "program.c:" in get_output("addr2line", "-e", program, hex(read_symbol_addresses(program)["square"]))
    garbage.write_bytes(b"\x40" * 64)
    get_output("objcopy", f"--update-section=.debug_info={garbage}", program)
    assert_refused(site.refresh(program), "debug info would be lost")


def test_restore_all_takes_excluded_files_too(site):
    program = site.install()
    site.refresh(program)
    (site.manifests / "a.list").write_text(f"{program}\n")
    site.config.write_text(f"exclude = {program}\n")
    get_output(*site.make_command("--all", "--manifests", site.manifests, command="restore"))
    assert site.is_prepared(program)


def test_check_compares_with_dpkgs_checksums_through_a_diversion(site, monkeypatch):
    good, bad, unknown = site.install("good.real"), site.install("bad"), site.install("unknown")
    database, digest = site.dpkg, hashlib.md5(good.read_bytes()).hexdigest()
    directory = str(site.bin).lstrip("/")
    (database / "info/a:amd64.md5sums").write_text(f"{digest}  {directory}/good\n{'0' * 32}  {directory}/bad\n")
    (database / "diversions").write_text(f"/{directory}/good\n{good}\nwrapper\n")
    monkeypatch.setenv("HOME", str(site.top))
    site.refresh(site.bin)
    before = good.read_bytes()
    assert site.get_statuses("--check", site.bin) == {"good.real": "intact", "bad": "failed", "unknown": "skipped"}
    (site.manifests / "a:amd64.list").write_text(f"/{directory}/good\n{unknown}\n")
    assert site.get_statuses("--check", "--manifests", site.manifests) == {"good.real": "intact", "unknown": "failed"}
    assert good.read_bytes() == before and site.is_refreshed(bad)


def build_staged_library(root, *flags):
    (root / "usr/lib").mkdir(parents=True)
    exact = get_output(COMMAND, "flags").split()
    return build_program(root / "usr/lib/libgreeting.so", GREETER / "greeting.c", "-shared", "-fPIC", *exact, *flags)


@pytest.mark.parametrize("treatment", ["prepared", "excluded", "refused"])
def test_a_program_links_against_the_data_of_a_stripped_library(site, treatment):
    (site.top / "signature.s").write_text(".section .sig\n.byte 1\n.section .note.GNU-stack\n")
    library = build_staged_library(site.bin, *([site.top / "signature.s"] if treatment == "refused" else []))
    result = run_aslp(
        "prepare", "--package", "p", site.bin, *(["--exclude", "*.so"] if treatment == "excluded" else [])
    )
    assert result.returncode == 0 and ("holds a signature" in result.stderr) == (treatment == "refused")
    listed = read_manifest(str(site.bin / MANIFESTS / "p.list"))
    assert listed == (["/usr/lib/libgreeting.so"] if treatment == "prepared" else [])
    assert ".rela.text" not in get_output("readelf", "-SW", library)
    get_output("strip", "--strip-unneeded", library)
    for _ in ("prepared", "refreshed"):
        program = build_program(site.top / "greeter", GREETER / "greeter.c", library)
        assert site.refresh(site.bin).returncode == 0
        assert get_output(program) == "hello, code\nhello, data\nhello, world: 42\n"


def test_a_staged_install_is_split_among_manifests_and_checked(site):
    library = build_staged_library(site.bin)
    program = build_program(site.top / "program", SOURCE)
    odd, payload = site.bin / "usr/odd\nname ", site.bin / "usr/payload"
    shutil.copy(program, odd)
    os.link(odd, site.bin / "usr/twin")
    payload.write_bytes(with_payload := program.read_bytes() + b"payload")
    (site.bin / "usr/link").symlink_to(program)
    packages = ["--package", "main", "--package", "libs=/usr/lib", site.bin]
    assert "appended" in run_aslp("prepare", *packages).stderr
    assert read_manifest(str(site.bin / MANIFESTS / "main.list")) == ["/usr/odd\nname ", "/usr/twin"]
    assert read_manifest(str(site.bin / MANIFESTS / "libs.list")) == ["/usr/lib/libgreeting.so"]
    assert odd.samefile(site.bin / "usr/twin") and payload.read_bytes() == with_payload
    assert ".rela.text" in get_output("readelf", "-SW", program)
    get_output(COMMAND, "prepare", "--check", *packages)
    get_output("objcopy", "--remove-section=.aslp", library)
    assert_refused(run_aslp("prepare", "--check", *packages), "removed its map")


def list_dynamic_symbol_sections(path):
    with open(path, "rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        return {
            s.name: elf.get_section(s["st_shndx"]).name
            for s in symbols
            if isinstance(s["st_shndx"], int) and s["st_size"]
        }


@pytest.mark.parametrize("strip", ["--strip-all", "--strip-unneeded"])
@pytest.mark.parametrize("flags", [(), ("-m32",), ("-fuse-ld=gold",)], ids=" ".join)
def test_a_library_that_was_stripped_too_early_is_repaired(site, strip, flags):
    (site.top / "more.c").write_text(
        "__thread int counter = 1, zeroed; const int limit = 3; int total; char pad[9000];"
    )
    (site.bin / "usr").mkdir()
    library = build_program(
        site.bin / "usr/libgreeting.so", GREETER / "greeting.c", site.top / "more.c", "-shared", "-fPIC", *flags
    )
    expected = list_dynamic_symbol_sections(library)
    get_output("strip", strip, library)
    (site.bin / MANIFESTS).mkdir(parents=True)
    (site.bin / MANIFESTS / "p.list").touch()
    # GNU ld puts the relocations among the loaded sections. gold puts them last, until strip moves those that it keeps.
    if ("-fuse-ld=gold" in flags) == (strip == "--strip-unneeded"):
        assert_refused(run_aslp("prepare", "--check", "--package", "p", site.bin), "stale st_shndx")
    get_output(COMMAND, "prepare", "--package", "p", site.bin)
    get_output("strip", library)
    get_output(COMMAND, "prepare", "--check", "--package", "p", site.bin)
    assert list_dynamic_symbol_sections(library) == expected
    program = build_program(site.top / "greeter", GREETER / "greeter.c", library, *flags)
    assert get_output(program) == "hello, code\nhello, data\nhello, world: 42\n"


def test_the_temporary_file_of_a_killed_prepare_is_not_packaged(site):
    library = build_staged_library(site.bin)
    kill = ["strace", "-f", "-o", os.devnull, "-e", "trace=fsync", "-e", "inject=fsync:signal=KILL"]
    assert run_process(*kill, COMMAND, "prepare", "--package", "p", site.bin).returncode and site.list_temporary_files()
    get_output(COMMAND, "prepare", "--package", "p", site.bin)
    assert read_manifest(str(site.bin / MANIFESTS / "p.list")) == ["/usr/lib/libgreeting.so"]
    assert list(library.parent.iterdir()) == [library]
