"""Edits other than thunks are applied and reversed by the same code."""

import dataclasses

import pytest
from support import build_program, get_output

from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.elf.writer import to_byte_array
from aslp_rewrite.model.address_map import build_address_map
from aslp_rewrite.model.edits import InstructionEdits, Patches, PatchReferences
from aslp_rewrite.options import Options
from aslp_rewrite.pipeline import DebugPolicy, permute_file, rebuild_prepared_bytes
from aslp_rewrite.prepared_file import open_or_prepare, open_stored
from aslp_rewrite.storage import version1
from aslp_rewrite.util.arrays import to_int64
from aslp_rewrite.util.files import read_file
from aslp_rewrite.x86.assemble import assemble_instructions, assemble_near_jump

SOURCE = r"""
#include <stdio.h>
__asm__(".text; .globl edited; .type edited, @function; edited: xor %eax, %eax; ret; .size edited, 3");
int edited(int);
__attribute__((used)) int twice(int value) { return 2 * value; }
int main(void) { printf("%d\n", edited(1)); }
"""


@pytest.fixture
def edited_file(tmp_path):
    """In every permuted file, `edited` is replaced by a longer function that returns twice(21)."""
    file = open_or_prepare(read_file(build_program(tmp_path / "program", SOURCE, "-ffunction-sections"))[0])
    symbols = SymbolTable(file.elf, file.elf.get_section_by_name(".symtab"))
    address, target_address = (symbols.value[symbols.has_name([name])] for name in ("edited", "twice"))
    address_map = build_address_map(file.rewrite_map, file.layout)
    code = assemble_instructions("nop;" * 40 + "mov edi, 21", 8) + assemble_near_jump(8)
    zero = to_int64([0])
    edits = InstructionEdits(
        Patches(zero, address_map.find_floor_units(address), address, to_int64([len(code)]), zero),
        PatchReferences(zero, address + len(code) - 4, target_address, address_map.find_floor_units(target_address)),
        to_byte_array(code),
    )
    return file._replace(rewrite_map=dataclasses.replace(file.rewrite_map, edits=edits))


def test_an_edit_grows_its_unit_follows_its_target_and_is_reversed(tmp_path, edited_file):
    file, rewrite_map = edited_file, edited_file.rewrite_map
    assert (rewrite_map.compute_output_sizes() > rewrite_map.units.size).sum() == 1
    for seed in (1, 2):
        output = permute_file(file, Options(), seed, DebugPolicy(True, True, False)).elf
        program = tmp_path / f"permuted{seed}"
        program.write_bytes(output.data)
        program.chmod(0o755)
        assert get_output(program).strip() == "42"
        file = open_stored(output)._replace(rewrite_map=rewrite_map)
        assert rebuild_prepared_bytes(file).tobytes() == edited_file.elf.data.tobytes()


def test_version_1_refuses_an_edit_that_is_not_a_thunk(edited_file):
    with pytest.raises(ValueError, match="not thunks"):
        version1.pack_map(edited_file.rewrite_map)
