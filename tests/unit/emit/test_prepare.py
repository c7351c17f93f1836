"""A prepared file has the linker's addresses and a map, and no static relocations."""

from elftools.elf.elffile import ELFFile

from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.emit.prepare import remove_relocations
from aslp_rewrite.util.files import read_file

PROGRAM = "function f; call g@PLT; ret; end f; function g; ret; end g; object pointer, .quad g"


def list_section_names(elf):
    return [section.name for section in elf.iter_sections()]


def read_dynamic_symbol_sections(elf):
    symbols = elf.get_section_by_name(".dynsym").iter_symbols()
    return {symbol.name: elf.get_section(symbol["st_shndx"]).name for symbol in symbols if symbol["st_size"]}


def test_prepare_replaces_the_relocations_with_a_map_and_moves_nothing(link):
    sample = link(PROGRAM)
    linked, prepared = sample.linked, sample.prepared
    assert ".rela.text" in list_section_names(linked.elf)
    assert not any(name.startswith(".rela") for name in list_section_names(prepared.elf))
    assert prepared.elf.get_section_by_name(".aslp")["sh_type"] == "SHT_NOTE"
    for name in ("_start", "f", "g", "pointer"):
        assert prepared.addresses[name] == linked.addresses[name]
    for name in (".text", ".data", ".eh_frame"):
        assert prepared.elf.get_section_by_name(name).data() == linked.elf.get_section_by_name(name).data()


def test_remove_relocations_renumbers_the_sections_of_dynamic_symbols(link, tmp_path):
    sample = link(PROGRAM, "-shared")
    (tmp_path / "output").write_bytes(remove_relocations(ElfFile(read_file(sample.path)[0])).data)
    with open(tmp_path / "output", "rb") as file:
        output = ELFFile(file)
        assert {".rela.dyn", ".rela.text", ".aslp"} & set(list_section_names(output)) == {".rela.dyn"}
        assert output.get_section_index(".data") != sample.linked.elf.get_section_index(".data")
        assert read_dynamic_symbol_sections(output) == read_dynamic_symbol_sections(sample.linked.elf)
