"""Symbol tables, .eh_frame_hdr and RELR describe the new layout."""

import struct

FUNCTIONS = "".join(f"function f{n}; mov ${n}, %eax; ret; end f{n}\n" for n in range(6))
CALL = "function caller; call f0@PLT; ret; end caller\n"


def test_both_symbol_tables_point_to_the_moved_code(link):
    for output in link(FUNCTIONS + CALL, "-shared").emit_outputs():
        for table_name in (".symtab", ".dynsym"):
            symbols = {symbol.name: symbol for symbol in output.list_symbols(table_name)}
            for n in range(6):
                assert output.read_integer(symbols[f"f{n}"]["st_value"] + 1) == n
                assert output.elf.get_section(symbols[f"f{n}"]["st_shndx"]).name == ".text"


def test_an_absolute_symbol_keeps_its_value(link):
    outputs = link(FUNCTIONS + CALL + ".globl constant; constant = 0x401010").emit_outputs()
    assert {output.addresses["constant"] for output in outputs} == {0x401010}


def test_the_unwind_search_table_is_sorted_and_matches_the_fdes(link):
    for output in link(FUNCTIONS + CALL, "-no-pie", "-Wl,--eh-frame-hdr").emit_outputs():
        header, frames = map(output.elf.get_section_by_name, (".eh_frame_hdr", ".eh_frame"))
        base = header["sh_addr"]
        rows = [(base + start, base + fde) for start, fde in struct.iter_unpack("<ii", header.data()[12:])]
        assert rows == sorted((fde["initial_location"], frames["sh_addr"] + fde.offset) for fde in output.list_fdes())
        assert {output.addresses[f"f{n}"] for n in range(6)} <= {start for start, _ in rows}


def test_relr_lists_the_new_address_of_each_pointer(link):
    pointers = "".join(f"object p{n}, .quad f{n}; object filler{n}, .fill 600, 1, 1\n" for n in range(6))
    for output in link(FUNCTIONS + CALL + pointers, "-pie", "-Wl,-z,pack-relative-relocs").emit_outputs():
        table = output.elf.get_section_by_name(".relr.dyn")
        values = {entry["r_offset"]: output.read_integer(entry["r_offset"], 8) for entry in table.iter_relocations()}
        assert values == {output.addresses[f"p{n}"]: output.addresses[f"f{n}"] for n in range(6)}
        [size_tag] = output.elf.get_section_by_name(".dynamic").iter_tags("DT_RELRSZ")
        assert size_tag["d_val"] == table["sh_size"]
