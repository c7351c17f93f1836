"""Fixtures that link small assembly programs, pass them through `emit`, and read the result with pyelftools."""

import io

import pytest
from elftools.elf.elffile import ELFFile
from support import build_program

from aslp_rewrite.emit.output import write_output
from aslp_rewrite.layout.assign import assign_addresses
from aslp_rewrite.options import Options
from aslp_rewrite.prepared_file import open_or_prepare
from aslp_rewrite.util.files import read_file

PROLOGUE = r"""
.macro function name
    .text; .balign 16; .globl \name; .type \name, @function
\name: .cfi_startproc
.endm
.macro end name
    .cfi_endproc; .size \name, . - \name
.endm
.macro object name, contents:vararg
    .data; .balign 8; .globl \name; .type \name, @object
\name: \contents
    .size \name, . - \name
.endm
.section .note.GNU-stack, ""
function _start; ud2; end _start
object first_object, .quad 1
"""


class ParsedFile:
    """An ELF image as pyelftools reads it, independently of the product's parser."""

    def __init__(self, data):
        self.data = bytes(data)
        self.elf = ELFFile(io.BytesIO(self.data))
        self.addresses = {symbol.name: symbol["st_value"] for symbol in self.list_symbols(".symtab")}

    def list_symbols(self, table_name):
        return list(self.elf.get_section_by_name(table_name).iter_symbols())

    def read_bytes(self, address, size):
        offset = next(self.elf.address_offsets(address))
        return self.data[offset : offset + size]

    def read_integer(self, address, size=4):
        return int.from_bytes(self.read_bytes(address, size), "little", signed=True)

    def list_fdes(self):
        return [entry for entry in self.elf.get_dwarf_info().EH_CFI_entries() if getattr(entry, "cie", None)]


class Sample:
    """A linked program and its prepared file."""

    def __init__(self, path):
        self.path, self.linked = path, ParsedFile(path.read_bytes())
        self.file = open_or_prepare(read_file(path)[0])
        self.prepared = ParsedFile(self.file.elf.data)

    def assign_layout(self, seed):
        return assign_addresses(self.file.rewrite_map, Options(), seed)

    def emit_layout(self, layout):
        source = self.file.laid_out
        return ParsedFile(write_output(self.file.rewrite_map, source, layout, [], source).data)

    def emit_outputs(self):
        return [self.emit_layout(self.assign_layout(seed)) for seed in range(8)]


@pytest.fixture
def link(tmp_path):
    """A function from assembly text and linker flags to a Sample. Without flags it links a fixed-address program."""

    def link_sample(text, *flags):
        source = tmp_path / "sample.s"
        source.write_text(PROLOGUE + text + "\n")
        return Sample(build_program(tmp_path / "sample", source, "-nostdlib", *(flags or ["-no-pie"])))

    return link_sample
