"""Files that earlier releases wrote must still open. The files in formats/ never change; a new version adds its own."""

import pytest
from support import ROOT, get_output, run_process

import aslp_rewrite
from aslp_rewrite.deploy.manifest import read_manifest
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.pipeline import write_layout
from aslp_rewrite.prepared_file import open_stored
from aslp_rewrite.storage.codec import CODECS
from aslp_rewrite.storage.section import read_stored
from aslp_rewrite.util.files import read_file, write_file

FORMATS = ROOT / "tests" / "formats"
VERSIONS = sorted(CODECS)


def replace_stored_section(program, name):
    section = program.with_name("section")
    section.write_bytes(bytes.fromhex((FORMATS / name).read_text()))
    get_output("objcopy", f"--update-section=.aslp={section}", program)
    return program


def assert_greets(program):
    result = run_process(program)
    assert (result.returncode, result.stdout) == (42, "hello\n")


def build_stripped_program(directory):
    program = directory / "greeting"
    get_output("as", FORMATS / "greeting.s", "-o", directory / "greeting.o")
    get_output("ld", "-q", "-T", FORMATS / "greeting.ld", directory / "greeting.o", "-o", program)
    aslp_rewrite.prepare(program)
    get_output("strip", program)
    return program


@pytest.mark.parametrize("version", VERSIONS)
def test_a_prepared_file_is_rewritten(tmp_path, version):
    program = replace_stored_section(build_stripped_program(tmp_path), f"prepared-{version}.hex")
    report = aslp_rewrite.rewrite(program, program)
    assert (report.functions, report.code_units, report.objects) == (3, 3, 4)
    assert_greets(program)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_permuted_file_is_rewritten_and_restored(tmp_path, version):
    program = replace_stored_section(build_stripped_program(tmp_path), f"prepared-{version}.hex")
    data, status = read_file(program)
    prepared = open_stored(ElfFile(data))
    stored = read_stored(ElfFile(read_file(replace_stored_section(program, f"permuted-{version}.hex"))[0]))
    # The stored digest then proves that these are the loaded bytes which that release wrote.
    permuted = write_layout(
        prepared, stored.codec.unpack_layout(stored.layout, prepared.rewrite_map), b"", [], prepared.laid_out
    )
    write_file(program, permuted.data, status)
    replace_stored_section(program, f"permuted-{version}.hex")

    aslp_rewrite.rewrite(program, program)
    assert_greets(program)
    aslp_rewrite.restore(program)
    assert_greets(program)
    assert read_stored(ElfFile(read_file(program)[0])).digest == prepared.stored.digest


def test_a_version_1_manifest(tmp_path):
    (tmp_path / "old.list").write_text('version = 1\n/usr/bin/a b\n"/usr/bin/line\\nbreak"\n')
    assert read_manifest(str(tmp_path / "old.list")) == ["/usr/bin/a b", "/usr/bin/line\nbreak"]
