"""Each constraint, asserted on the map of a few lines of assembly."""

import numpy as np
import pytest
from support import get_output, read_symbol_addresses

from aslp_rewrite.analysis.driver import analyse_file
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.errors import UnsupportedError
from aslp_rewrite.model.rewrite_map import ConstraintReason, Pin, SegmentConstraint
from aslp_rewrite.options import ignore_progress
from aslp_rewrite.util.files import read_file

MACROS = r"""
.file "fixture.s"
.macro begin name, alignment=16; .text; .balign \alignment; .type \name, @function; \name: .cfi_startproc; .endm
.macro end name; .cfi_endproc; .size \name, . - \name; .endm
.macro leaf name, alignment=16; begin \name, \alignment; ret; end \name; .endm
.macro object name, size=8; .type \name, @object; \name: .fill \size, 1, 1; .size \name, \size; .endm
.macro global name, size=8; .globl \name; object \name, \size; .endm
.globl _start, exit; begin _start; call exit@PLT; ud2; end _start; begin exit; ud2; end exit
"""


class AnalysedFixture:
    def __init__(self, directory, assembly, *get_link_flags):
        source, program = directory / "fixture.s", directory / "fixture"
        source.write_text(f'{MACROS}{assembly}\n.section .note.GNU-stack, ""\n')
        get_output("gcc", "-nostdlib", "-static", "-Wl,-q", source, *get_link_flags, "-o", program)
        self.addresses = read_symbol_addresses(program)
        self.rewrite_map = analyse_file(ElfFile(read_file(program)[0]), ignore_progress).rewrite_map
        self.units = self.rewrite_map.units

    def find_unit(self, name, offset=0):
        return int(np.searchsorted(self.units.start, self.addresses[name] + offset, side="right")) - 1

    def find_reasons(self, one, other):
        """Return the reasons for which two symbols move together: none if they move independently."""
        unit = self.find_unit(one)
        return ConstraintReason(int(self.units.constraint_reasons[unit]) * (unit == self.find_unit(other)))


LINKED = {
    "fall-through": (ConstraintReason.FALL_THROUGH, "begin a; inc %eax; end a; leaf b"),
    "final call": (ConstraintReason.FALL_THROUGH, "begin a; call _start@PLT; end a; leaf b"),
    "jump into padding": (ConstraintReason.FALL_THROUGH, "begin a; jmp 1f; end a; nop; 1: leaf b"),
    "short jump with no room": (ConstraintReason.SHORT_JUMP, "leaf b; begin a; jz b; .fill 200, 1, 0x50; ret; end a"),
    "jump into a function": (ConstraintReason.OPAQUE_CODE, "begin a; jmp 1f; end a; begin b; nop; 1: ret; end b"),
    "call after an invalid byte": (ConstraintReason.OPAQUE_CODE, "leaf b; begin a; .byte 6; call b; ret; end a"),
    "nameless code": (ConstraintReason.OPAQUE_CODE, "leaf a; inc %eax; leaf b"),
    "biased function operand": (ConstraintReason.STATIC, "leaf b; leaf c; begin a; lea b+17(%rip), %rax; ret; end a"),
    "operand outside .text": (ConstraintReason.STATIC, "leaf b; begin a; lea b+0x100000(%rip), %rax; ret; end a"),
    "biased function pointer": (
        ConstraintReason.STATIC,
        "leaf b; leaf c; begin a; nop; ret; end a; .data; .quad b + 33",
    ),
    "address of a static": (
        ConstraintReason.STATIC,
        "begin f; lea a(%rip), %rax; ret; end f; .data; object a; object b",
    ),
    "global through an alias": (
        ConstraintReason.STATIC,
        "begin f; lea .La-64(%rip), %rax; ret; end f; .data; global b, 128; global c; .La: global a",
    ),
    "nameless header": (ConstraintReason.STATIC, ".data; global a; .quad 1; global b"),
    "label between objects": (ConstraintReason.LABEL, ".data; global a; label: global b"),
    "list between labels": (
        ConstraintReason.LABEL,
        ".data; .globl first, last; .type first, @object; first: global a; global b; last: .quad first, last",
    ),
    "list with a terminator": (
        ConstraintReason.LABEL,
        ".data; .globl first; first: global a; global b; .quad 0, first",
    ),
    "offset from a function": (ConstraintReason.OFFSET, ".globl b; leaf a; leaf b; .data; .quad b - 16"),
    "base of a difference": (
        ConstraintReason.OFFSET,
        ".data; global a; .globl b; .type b, @object; b: .long _start - a; .size b, 4",
    ),
    "CFI jump table": (
        ConstraintReason.OFFSET,
        ".irp name, a, b; begin \\name, 8; jmp exit@PLT; .balign 8, 0xcc; end \\name; .endr",
    ),
    "vtables": (ConstraintReason.OFFSET, ".data; global _ZTV1; global a; global b; global _ZTV2"),
}
INDEPENDENT = {
    "return": "leaf a; leaf b",
    "code that is not loaded": 'leaf a; leaf b; .section .unloaded, "x"; jmp . + 3; mov $1, %eax; ret',
    "call that does not return": "begin a; call exit@PLT; end a; leaf b",
    "resolved call": "leaf b; begin a; call b; ret; end a",
    "short jump through a thunk": "leaf b; begin a; jmp b; end a",
    "exact access": "begin f; mov a(%rip), %rax; ret; end f; .data; object a; object b",
    "named global": "begin f; lea a-8(%rip), %rax; ret; end f; .data; global b; global a",
    "patchable prefix": """
        leaf a; .balign 16; 1: .fill 16, 1, 0x90; leaf b
        .section __patchable_function_entries, "aw"; .quad 1b""",
    "jump table split by a biased pointer": """
        leaf b
        begin a; lea 9f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
        1: nop; 2: nop; 3: ret; end a
        begin c; lea 8f-4(%rip), %rax; ret; end c
        .section .rodata; 9: .long 1b - 9b, 2b - 9b, 3b - 9b, 3b - 9b; 8: .long 0""",
}


@pytest.mark.parametrize("name", LINKED)
def test_symbols_move_together(tmp_path, name):
    expected, assembly = LINKED[name]
    assert expected in AnalysedFixture(tmp_path, assembly).find_reasons("a", "b")


@pytest.mark.parametrize("name", INDEPENDENT)
def test_symbols_move_independently(tmp_path, name):
    fixture = AnalysedFixture(tmp_path, INDEPENDENT[name])
    assert fixture.find_unit("a") != fixture.find_unit("b")


@pytest.mark.parametrize("prefix", [".fill 2, 1, 0x90", ".fill 4, 1, 0xcc", ".quad 0", ".long 0x12345678, 1"])
def test_a_prefix_moves_with_its_function(tmp_path, prefix):
    fixture = AnalysedFixture(tmp_path, f"leaf a; .balign 8; {prefix}; leaf b, 1")
    assert fixture.find_unit("b", -2) == fixture.find_unit("b")


@pytest.mark.parametrize(
    ("assembly", "expected"),
    [
        (".data; global a, 64; global b", 1),
        (".data; .balign 8; global a, 64; global b", 8),
        (".data; .balign 8; global a; .fill 56; global b", 64),
        ('.section .custom, "aw"; global b, 4096', 4096),
    ],
    ids=["none stated", "sh_addralign", "unexplained gap", "custom section"],
)
def test_alignment(tmp_path, assembly, expected):
    fixture = AnalysedFixture(tmp_path, assembly, "-Wl,-z,norelro,-Tdata=0x500100")
    assert min(fixture.units.align[fixture.find_unit("b")], 4096) == expected


def test_a_label_between_sections_keeps_them_adjacent(tmp_path):
    (tmp_path / "script.ld").write_text("SECTIONS { edge = .; .list : { *(.list) } } INSERT AFTER .data;")
    assembly = '.data; .quad edge; global c; global a; .section .list, "aw"; global b'
    fixture = AnalysedFixture(tmp_path, assembly, f"-Wl,-T,{tmp_path / 'script.ld'}")
    pins = [Pin(int(fixture.units.pins[fixture.find_unit(name)])) for name in "cab"]
    assert pins == [Pin(0), Pin.LAST, Pin.FIRST | Pin.ADJACENT]


@pytest.mark.parametrize(
    ("assembly", "expected"),
    [
        ("", SegmentConstraint.FREE),
        ("begin _dl_setup; lea _end(%rip), %rax; ret; end _dl_setup", SegmentConstraint.ORDERED),
        ("begin f; lea _end(%rip), %rax; ret; end f", SegmentConstraint.COMPACT),
        (".globl mmap; leaf mmap; begin f; mov $0x62, %ecx; call mmap@PLT; ret; end f", SegmentConstraint.PINNED),
    ],
    ids=["no bound", "libc's bound", "own bound", "MAP_32BIT"],
)
def test_segment_constraint(tmp_path, assembly, expected):
    fixture = AnalysedFixture(tmp_path, assembly + "; .data; global a")
    assert fixture.rewrite_map.header.segment_constraint == expected


def test_a_used_symbol_far_outside_its_section_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"symbol 'far' has st_value=0x\w+, far outside \.data"):
        AnalysedFixture(tmp_path, ".data; global a; .globl far; far = . + 0x100000; .reloc a, R_X86_64_64, far")


def test_an_empty_section_outside_every_segment_keeps_its_address(tmp_path):
    fixture = AnalysedFixture(tmp_path, "")
    assert {section.name: section.address for section in fixture.rewrite_map.sections}[".bss"] == fixture.addresses[
        "_end"
    ]
