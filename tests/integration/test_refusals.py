"""An unsupported or corrupted input gets a one-line error, never a traceback."""

import os
import re

import pytest
from aslp_rewrite.cli.main import run_command
from support import CASES, FIXED, assert_refused, build_program, get_output, run_aslp

import aslp_rewrite
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.util.files import MAX_FILE_SIZE, read_file

EMPTY = "int main(void) { return 0; }\n"


def assert_rewrite_refused(path, message, *more_messages):
    output = path.with_name("refused")
    assert_refused(run_aslp(path, "-o", output), path.name, message, *more_messages)
    assert not output.exists()


def overwrite_bytes(path, offset, content):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(content)


def read_section_header(path, name):
    return ElfFile(read_file(path)[0]).get_section_by_name(name)


def test_inputs_that_are_not_linked_x86_files(tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\n")
    assert_rewrite_refused(tmp_path / "script", "not an ELF file")
    assert_rewrite_refused(build_program(tmp_path / "object", EMPTY, "-c"), "object file")
    os.mkfifo(tmp_path / "pipe")
    assert_rewrite_refused(tmp_path / "pipe", "not a regular file")
    overwrite_bytes(build_program(tmp_path / "arm", EMPTY), 18, b"\xb7\0")
    assert_rewrite_refused(tmp_path / "arm", "another architecture")


def test_missing_relocations_or_symbols(tmp_path):
    get_output("gcc", CASES / "aliases.c", "-o", tmp_path / "plain")
    assert_rewrite_refused(tmp_path / "plain", "-Wl,-q")
    get_output("strip", build_program(tmp_path / "stripped", EMPTY))
    assert_rewrite_refused(tmp_path / "stripped", "-Wl,-q")


def test_relocations_removed_from_the_code(tmp_path):
    program = build_program(tmp_path / "program", CASES / "one_past_end.c", "-m32", *FIXED)
    elf = ElfFile(read_file(program)[0])
    header = int(elf.header["shoff"]) + 40 * elf.sections.index(elf.get_section_by_name(".rel.text"))
    overwrite_bytes(program, header + 4, bytes(4))
    assert_rewrite_refused(program, "-Wl,-q")


def test_an_unknown_relocation_or_section(tmp_path):
    program = build_program(tmp_path / "program", EMPTY)
    overwrite_bytes(program, read_section_header(program, ".rela.text").offset + 8, b"\x63")
    assert_rewrite_refused(program, "type 99")
    assert_rewrite_refused(
        build_program(tmp_path / "odd", EMPTY + r'__asm__(".section .odd,\"a\",@0x6fff1234\n.long 1");'), ".odd"
    )


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('const char t[] __attribute__((section(".gopclntab"), used)) = "x";', "Go"),
        ("void __cfi_check(void) {}", "CFI"),
        ('const char FIPS_text_start[] = "x";', "checksum"),
    ],
)
def test_files_that_depend_on_their_layout(tmp_path, extra, message):
    assert_rewrite_refused(build_program(tmp_path / "program", EMPTY + extra), message)


def test_an_appended_payload(tmp_path):
    with open(build_program(tmp_path / "program", EMPTY), "ab") as file:
        file.write(b"PK\x05\x06 payload")
    assert_rewrite_refused(tmp_path / "program", "appended")


def test_a_file_past_the_limit(tmp_path):
    os.truncate(build_program(tmp_path / "program", EMPTY), MAX_FILE_SIZE + 1)
    assert_rewrite_refused(tmp_path / "program", "limit")


@pytest.mark.parametrize("name", [".text", ".data", ".aslp"])
def test_a_map_that_no_longer_matches(tmp_path, name):
    program = build_program(tmp_path / "program", CASES / "aliases.c")
    aslp_rewrite.rewrite(program, program)
    overwrite_bytes(program, read_section_header(program, name).offset + 60, b"\x55\xaa")
    assert_rewrite_refused(program, "no longer matches")


def test_a_map_from_a_later_release(tmp_path):
    program = build_program(tmp_path / "program", EMPTY)
    aslp_rewrite.prepare(program)
    overwrite_bytes(program, read_section_header(program, ".aslp").offset + 24, b"\x63")
    assert_rewrite_refused(program, "version 99", "upgrade")


def test_an_unexpected_exception_is_reported_as_an_internal_error(tmp_path, monkeypatch, capsys):
    program = build_program(tmp_path / "program", EMPTY)
    with pytest.raises(KeyError):
        aslp_rewrite.rewrite(program, tmp_path / "output", progress=lambda step: {}[step])
    monkeypatch.setattr("aslp_rewrite.analysis.driver.analyse_file", lambda *arguments: [][0])
    assert run_command([str(program), "-o", str(tmp_path / "output")]) == os.EX_SOFTWARE
    assert re.fullmatch(r"aslp-rewrite: internal error .*IndexError.*report this as a bug.*\n", capsys.readouterr().err)


@pytest.mark.parametrize(("offset", "message"), [(40, "sh_link=999"), (44, "sh_info=999"), (48, "sh_addralign=0x3e7")])
def test_a_damaged_section_header_is_named_by_its_field(tmp_path, offset, message):
    program = build_program(tmp_path / "program", EMPTY)
    elf = ElfFile(read_file(program)[0])
    header = int(elf.header["shoff"]) + 64 * elf.sections.index(elf.get_section_by_name(".rela.text"))
    overwrite_bytes(program, header + offset, (999).to_bytes(4, "little"))
    assert_rewrite_refused(program, ".rela.text", message)


def test_a_prepared_file_whose_segment_maps_other_bytes(tmp_path):
    program = build_program(tmp_path / "program", EMPTY)
    aslp_rewrite.prepare(program)
    elf = ElfFile(read_file(program)[0])
    header = int(elf.header["phoff"]) + 56 * elf.segments.index(elf.loads[1])
    overwrite_bytes(program, header + 8, bytes(8))
    assert_rewrite_refused(program, "which no PT_LOAD maps")
