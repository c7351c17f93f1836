"""Files in which lld omits what other linkers state."""

import pytest
from support import LLD, NEW_LLD, assert_refused, build_program, run_aslp, run_process

import aslp_rewrite
from aslp_rewrite.elf.constants import PT_TLS
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.util.files import read_file


def test_pointers_without_relocations_keep_the_bounds_of_the_image(tmp_path):
    source = """extern char __executable_start[], etext[];
    char *volatile bounds[] = {__executable_start, etext};
    int get_one(void) { return 1; }
    int is_inside(void *address) { return (char *)address >= bounds[0] && (char *)address < bounds[1]; }
    int main(void) { return !(is_inside(get_one) && is_inside(is_inside) && is_inside(main)); }"""
    program = build_program(tmp_path / "program", source, *NEW_LLD, "-Wl,-O2")
    for seed in range(6):
        aslp_rewrite.rewrite(program, tmp_path / "output", seed)
        assert run_process(tmp_path / "output").returncode == 0


def test_a_pointer_without_a_relocation_that_points_to_no_object_is_refused(tmp_path):
    source = "char array[8] = {1}, *volatile pointer = array + 0x100000; int main(void) { return 0; }"
    program = build_program(tmp_path / "program", source, *NEW_LLD, "-Wl,-O2")
    assert_refused(run_aslp(program, "-o", tmp_path / "output"), "points to no object", "-Wl,-O2")


@pytest.mark.parametrize("architecture", ["-m64", "-m32"])
def test_a_library_whose_last_section_is_empty_is_restored(tmp_path, architecture):
    flags = ["-shared", "-fPIC", "-nostdlib", architecture, *LLD]
    library = build_program(tmp_path / "library", "const int table[4] = {1};", *flags)
    aslp_rewrite.prepare(library)
    prepared = library.read_bytes()
    aslp_rewrite.rewrite(library, library)
    aslp_rewrite.restore(library)
    assert library.read_bytes() == prepared


def test_thread_local_storage_between_segments(tmp_path):
    flags = [*LLD, "-fsanitize=address", "-ffunction-sections", "-Wl,--gc-sections"]
    program = build_program(tmp_path / "program", "int main(void) { return 0; }", *flags, compiler="clang-19")
    elf = ElfFile(read_file(program)[0])
    assert not any(load.address <= elf.get_segment(PT_TLS).address < load.end for load in elf.loads)
    aslp_rewrite.rewrite(program, tmp_path / "output")
    assert run_process(tmp_path / "output").returncode == 0
    assert run_aslp("verify", program, tmp_path / "output").returncode == 0
