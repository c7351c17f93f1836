"""The headers, padding and non-allocated sections of an output."""

PROGRAM = """
function f; mov $value, %eax; ret; end f
object value, .quad 1
.section .custom, ""; .ascii "kept"
.section .gnu_debugdata, ""; .asciz "symbols"
"""


def test_the_entry_point_follows_its_function(link):
    outputs = link(PROGRAM).emit_outputs()
    assert [output.elf["e_entry"] for output in outputs] == [output.addresses["_start"] for output in outputs]
    assert len({output.elf["e_entry"] for output in outputs}) == len(outputs)


def test_code_outside_the_units_is_int3(link):
    sample = link(PROGRAM)
    rewrite_map = sample.file.rewrite_map
    for seed in range(8):
        layout = sample.assign_layout(seed)
        segments = sample.emit_layout(layout).elf.iter_segments("PT_LOAD")
        [segment] = [segment for segment in segments if segment["p_flags"] & 1]
        page_offset = segment["p_offset"] // 4096 * 4096
        page_address = segment["p_vaddr"] // 4096 * 4096
        segment.stream.seek(page_offset)
        page = dict(enumerate(segment.stream.read(4096), page_address))
        for address, size in zip(layout.address.tolist(), rewrite_map.units.size.tolist(), strict=True):
            page.update(dict.fromkeys(page.keys() & range(address, address + size), 0xCC))
        assert set(page.values()) == {0xCC}


def test_only_sections_that_hold_for_every_layout_are_copied(link):
    sample = link(PROGRAM)
    output = sample.emit_layout(sample.assign_layout(1))
    assert output.elf.get_section_by_name(".custom").data() == b"kept"
    assert sample.prepared.elf.get_section_by_name(".gnu_debugdata") is not None
    assert output.elf.get_section_by_name(".gnu_debugdata") is None
