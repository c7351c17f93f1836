"""Units are copied to their new addresses, and each kind of fixup follows its target."""

import numpy as np
import pytest

from aslp_rewrite.errors import UnsupportedError

OBJECTS = "object first, .quad 11; object second, .quad 22; object third, .quad 33\n"


def test_units_keep_their_bytes_at_new_addresses(link):
    sample = link(OBJECTS + "function f; mov $first, %eax; mov $0x11223344, %ecx; ret; end f")
    outputs = sample.emit_outputs()
    for output in outputs:
        assert [output.read_integer(output.addresses[name], 8) for name in ("first", "second", "third")] == [11, 22, 33]
        assert output.read_bytes(output.addresses["f"] + 5, 6) == bytes.fromhex("b9 44332211 c3")
    assert len({output.addresses["second"] - output.addresses["first"] for output in outputs}) > 1


@pytest.mark.parametrize(
    ("instruction", "field_offset", "field_size", "addend", "flags"),
    [
        ("mov $second, %eax", 1, 4, 0, []),
        ("movq $second + 4, %rax", 3, 4, 4, []),
        ("movabs $second, %rax", 2, 8, 0, []),
        ("mov $second + 8, %eax", 1, 4, 8, []),
        ("mov $second - 8, %eax", 1, 4, -8, []),
        ("mov $second, %eax", 1, 4, 0, ["-m32", "-no-pie"]),
    ],
    ids=["unsigned32", "signed32", "word64", "past-end", "before-start", "i386"],
)
def test_an_absolute_field_follows_its_symbol(link, instruction, field_offset, field_size, addend, flags):
    for output in link(f"{OBJECTS}function f; {instruction}; ret; end f", *flags).emit_outputs():
        value = output.read_integer(output.addresses["f"] + field_offset, field_size)
        assert value == output.addresses["second"] + addend


@pytest.mark.parametrize(
    ("instruction", "field_offset", "length", "target"),
    [("call g", 1, 5, "g"), ("lea second(%rip), %rax", 3, 7, "second"), ("movl $1, second(%rip)", 2, 10, "second")],
)
def test_a_pc_relative_field_follows_both_units(link, instruction, field_offset, length, target):
    for output in link(f"{OBJECTS}function f; {instruction}; ret; end f; function g; ret; end g").emit_outputs():
        start = output.addresses["f"]
        assert start + length + output.read_integer(start + field_offset) == output.addresses[target]


def test_a_got_relative_field_follows_its_symbol_and_the_got(link):
    code = "function f; call 1f; 1: pop %ebx; add $_GLOBAL_OFFSET_TABLE_ + [. - 1b], %ebx\n"
    code += "lea second@GOTOFF(%ebx), %eax; ret; end f"
    for output in link(OBJECTS + code, "-m32", "-pie").emit_outputs():
        start, got = output.addresses["f"], output.addresses["_GLOBAL_OFFSET_TABLE_"]
        assert start + 5 + output.read_integer(start + 8) == got
        assert got + output.read_integer(start + 14) == output.addresses["second"]


def test_a_field_that_overflows_is_refused_with_its_address(link):
    sample = link(OBJECTS + "function f; mov second(%rip), %eax; ret; end f")
    rewrite_map = sample.file.rewrite_map
    linked = rewrite_map.linked
    region_shift = np.array([(region.name == ".data") << 32 for region in rewrite_map.regions])
    layout = linked._replace(
        address=linked.address + rewrite_map.repeat_per_unit(region_shift),
        region_start=linked.region_start + region_shift,
        region_end=linked.region_end + region_shift,
    )
    with pytest.raises(UnsupportedError, match=f"{sample.linked.addresses['f'] + 2:#x}.*larger code model"):
        sample.emit_layout(layout)
