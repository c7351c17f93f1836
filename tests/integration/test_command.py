"""The rewrite command: its options, its messages and its effect on files."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile

import pytest
from support import (
    CASES,
    COMMAND,
    FIXED,
    assert_refused,
    assert_usage_error,
    build_program,
    get_output,
    read_symbol_addresses,
    run_aslp,
    run_process,
)

import aslp_rewrite
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.util.files import read_file, write_file


@pytest.fixture
def program(tmp_path):
    return build_program(tmp_path / "program", CASES / "one_past_end.c")


def test_prints_one_line_that_names_the_exact_build(program, tmp_path):
    result = run_aslp(program, "-o", tmp_path / "out")
    assert (result.returncode, result.stderr, result.stdout.count("\n")) == (0, "", 1)
    assert "functions" in result.stdout and "aslp-rewrite flags" in result.stdout
    assert run_aslp(program, "-o", tmp_path / "out", "--quiet").stdout == ""
    report = json.loads(run_aslp("--json", program, "-o", tmp_path / "out").stdout)
    assert report["build_id"] in get_output("readelf", "-n", tmp_path / "out")
    assert report["build_id"] not in get_output("readelf", "-n", program)


def test_only_a_seed_repeats_a_layout(program, tmp_path):
    outputs = []
    for seed in ([], [], ["--seed", 7], ["--seed", 7]):
        run_aslp(program, "-o", tmp_path / "out", *seed)
        outputs.append((tmp_path / "out").read_bytes())
    assert outputs[2] == outputs[3] and len(set(outputs)) == 3


@pytest.mark.parametrize("flags", [(), ("-m32", *FIXED), ("-static",), ("-Wl,-z,pack-relative-relocs",)], ids=" ".join)
def test_an_output_is_rewritten_as_its_original_would_be(tmp_path, flags):
    program = build_program(tmp_path / "program", CASES / "short_tail_jump.c", "-Os", *flags)
    direct, chained = tmp_path / "direct", tmp_path / "chained"
    aslp_rewrite.rewrite(program, direct, 9)
    aslp_rewrite.rewrite(program, chained, 1)
    for seed in (2, 3, 9):
        aslp_rewrite.rewrite(chained, chained, seed)
    assert direct.read_bytes() == chained.read_bytes()
    aslp_rewrite.prepare(program)
    aslp_rewrite.restore(chained)
    assert chained.read_bytes() == program.read_bytes()


@pytest.mark.parametrize(
    "flags", [(), ("-m32", *FIXED), ("-static",), ("-fuse-ld=gold",), ("-fuse-ld=mold",)], ids=" ".join
)
def test_an_output_passes_elflint_and_survives_strip(tmp_path, flags):
    program, output = build_program(tmp_path / "program", CASES / "tls_relaxation.c", "-fPIC", *flags), tmp_path / "out"
    aslp_rewrite.rewrite(program, output, 1)

    def list_warnings(path):
        text = run_process("eu-elflint", "--gnu-ld", path).stdout + run_process("readelf", "-a", path).stderr
        return {"".join(filter(str.isalpha, line)) for line in text.splitlines()} | {"Noerrors"}

    assert list_warnings(output) <= list_warnings(program)
    for strip in ("strip", "eu-strip"):
        get_output(strip, output, "-o", tmp_path / "stripped")
        aslp_rewrite.rewrite(tmp_path / "stripped", tmp_path / "again")
        assert get_output(tmp_path / "stripped") == get_output(tmp_path / "again") == get_output(program)


def test_omits_the_debug_link(program, tmp_path):
    aslp_rewrite.prepare(program)
    get_output("objcopy", f"--add-gnu-debuglink={program}", program)
    aslp_rewrite.rewrite(program, tmp_path / "out")
    assert "debuglink" not in get_output("readelf", "-SW", tmp_path / "out")


def test_rewrites_in_place_through_a_link(program, tmp_path):
    before = read_symbol_addresses(program)
    (tmp_path / "link").symlink_to(program)
    program.chmod(0o4750)
    assert run_aslp(tmp_path / "link", "-o", tmp_path / "link").returncode == 0
    assert (tmp_path / "link").is_symlink() and program.stat().st_mode & 0o7777 == 0o4750
    assert read_symbol_addresses(program) != before and get_output(program)


def test_set_id_bits_never_pass_to_another_owner(program, tmp_path):
    data, status = read_file(program)
    write_file(
        tmp_path / "out", data, os.stat_result((0o106755, 0, 0, 1, status.st_uid + 1, status.st_gid + 1, *status[6:]))
    )
    assert (tmp_path / "out").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(
    ("umask", "destination_mode", "expected"),
    [(0o022, None, 0o755), (0o077, None, 0o700), (0o022, 0o711, 0o711), (0o022, 0o640, 0o750), (0o027, 0o777, 0o750)],
)
def test_an_output_is_no_more_readable_than_its_destination_or_umask(
    program, tmp_path, umask, destination_mode, expected
):
    output = tmp_path / "out"
    program.chmod(0o755)
    if destination_mode:
        output.touch()
        output.chmod(destination_mode)
    assert run_aslp(program, "-o", output, umask=umask).returncode == 0
    assert output.stat().st_mode & 0o777 == expected


@pytest.mark.parametrize(
    ("restriction", "expected"), [("true", 0o644), ("chmod 711 out", 0o600), ("chmod 750 .", 0o600)]
)
def test_html_and_debug_files_are_no_more_readable_than_their_source(program, restriction, expected):
    with tempfile.TemporaryDirectory() as directory:
        script = f"""umask 022; chmod 755 .; cp {program} in; "$0" -q in -o out; {restriction}
            "$0" inspect in out --html named >/dev/null; "$0" inspect out --html >redirected
            "$0" debuginfo -q out -o debug"""
        get_output("sh", "-ec", script, COMMAND, cwd=directory)
        modes = [os.stat(f"{directory}/{name}").st_mode & 0o666 for name in ("named", "redirected", "debug")]
    assert modes == [expected] * 3


@pytest.mark.parametrize("destination", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link"])
def test_an_open_descriptor_is_not_replaced(program, tmp_path, destination):
    (tmp_path / "log").write_text("first line\n")
    (tmp_path / "link").symlink_to("/dev/stdout")
    assert_refused(
        run_process("sh", "-c", '"$@" >>log', "sh", COMMAND, program, "-o", destination, cwd=tmp_path), "descriptor"
    )
    assert (tmp_path / "log").read_text() == "first line\n"


@pytest.mark.parametrize(
    ("destination", "message"),
    [("new/", "a directory"), ("new/.", "a directory"), ("program/", "a directory"), ("absent/../new", "No such file")],
)
def test_a_directory_name_does_not_become_a_file(program, tmp_path, destination, message):
    before, files = program.read_bytes(), set(tmp_path.iterdir())
    assert_refused(run_aslp(program, "-o", destination, cwd=tmp_path), f"{destination}: ", message)
    assert program.read_bytes() == before and set(tmp_path.iterdir()) == files


def test_hard_links_are_not_separated(program, tmp_path):
    permuted, before = tmp_path / "permuted", program.read_bytes()
    aslp_rewrite.rewrite(program, permuted)
    for path in (program, permuted):
        os.link(path, path.with_suffix(".link"))
    assert_refused(run_aslp(program, "-o", program), "2 hard links")
    for function, path in [(aslp_rewrite.prepare, program), (aslp_rewrite.restore, permuted)]:
        with pytest.raises(aslp_rewrite.AslpError, match="2 hard links"):
            function(path)
    assert program.read_bytes() == before and program.stat().st_nlink == permuted.stat().st_nlink == 2


@pytest.mark.parametrize("strip_debug", [False, True])
def test_a_prepared_file_rewritten_in_place_stays_restorable(tmp_path, strip_debug):
    program = build_program(tmp_path / "program", CASES / "one_past_end.c", "-g")
    aslp_rewrite.prepare(program)
    before = program.read_bytes()
    for _ in range(2):
        aslp_rewrite.rewrite(program, program, strip_debug=strip_debug)
    assert (
        "one_past_end.c:" in get_output("addr2line", "-e", program, hex(read_symbol_addresses(program)["main"]))
    ) != strip_debug
    aslp_rewrite.restore(program)
    assert program.read_bytes() == before


def test_a_rewrite_in_place_drops_no_debug_section(tmp_path):
    program = build_program(tmp_path / "program", CASES / "one_past_end.c", "-gstabs")
    before = program.read_bytes()
    assert_refused(run_aslp(program, "-o", program), ".stab would be lost", "--strip-debug")
    assert program.read_bytes() == before


@pytest.mark.parametrize("arguments", ["-o out -- -v", "inspect -- -h", "verify ./-v -- -h", "prepare -- -h -v"])
def test_a_double_dash_ends_the_options(program, tmp_path, arguments):
    shutil.copy(program, tmp_path / "-v")
    aslp_rewrite.rewrite(program, tmp_path / "-h")
    result = run_aslp(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "") and "usage" not in result.stdout


def test_a_full_disk_leaves_the_destination_unchanged(program, tmp_path):
    def set_file_size_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    before, files = program.read_bytes(), set(tmp_path.iterdir())
    assert_refused(run_aslp(program, "-o", program, preexec_fn=set_file_size_limit), "free some space")
    assert program.read_bytes() == before and set(tmp_path.iterdir()) == files


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_leaves_the_destination_unchanged(program, tmp_path, name):
    interrupting = f"""import os, signal, sys
from aslp_rewrite.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, _: event == "os.chmod" and signal.raise_signal(signal.{name}))
main()"""
    before, files = program.read_bytes(), set(tmp_path.iterdir())
    result = run_process(sys.executable, "-c", interrupting, program, "-o", program)
    assert (result.returncode, result.stderr) == (130, "aslp-rewrite: interrupted\n")
    assert program.read_bytes() == before and set(tmp_path.iterdir()) == files


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: -o"),
        ("./in", "required: -o"),
        ("in -o x --seed x", "argument --seed: "),
        ("in -o x --spread 1Q", "'1Q' is not a size"),
        ("verify", "ORIGINAL and REWRITTEN"),
        ("-o -- a b", "expected one argument"),
    ],
)
def test_a_usage_error_has_status_2(arguments, message):
    assert_usage_error(run_aslp(*arguments.split()), message)


def test_control_characters_in_a_path_are_escaped(tmp_path):
    assert_refused(run_aslp(tmp_path / "a\x1b[2J\nb", "-o", tmp_path / "out"), r"a\x1b[2J\nb: No such file")


def test_flags_survive_a_shell(tmp_path):
    (tmp_path / "--unique=.bss.trap").touch()
    script = f"cc $({COMMAND} flags --compile) -c {CASES}/aliases.c && cc $({COMMAND} flags --link) aliases.o -o exact"
    subprocess.run(script, shell=True, check=True, cwd=tmp_path)
    assert ElfFile(read_file(tmp_path / "exact")[0]).get_section_by_name(".data.counter")
    assert "@" not in run_aslp("flags", "--linker", "ld.lld").stdout


def test_a_later_rewrite_needs_no_decoder(program, tmp_path):
    aslp_rewrite.prepare(program)
    script = "import sys, aslp_rewrite; aslp_rewrite.rewrite(*sys.argv[1:]); print(*sys.modules)"
    modules = get_output(sys.executable, "-c", script, program, tmp_path / "out").split()
    assert "numpy" in modules and not {"capstone", "keystone", "lief", "elftools"} & set(modules)
