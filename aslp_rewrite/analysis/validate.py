"""Refuses, by name, the files that cannot be permuted safely."""

import itertools

from aslp_rewrite.elf import constants as c
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.elf.symbols import SymbolTable
from aslp_rewrite.errors import DamagedError, UnsupportedError
from aslp_rewrite.util.arrays import to_int64

_LEAVE_UNPERMUTED = "leave this file unpermuted"
_RELINK = "link it with -Wl,-q and strip it only after `aslp-rewrite prepare`"
_SIGN_LATER = "sign it after the rewrite"
_MAX_LINKER_GAP = 8 << 20

_KNOWN_LOADED_TYPES = {
    *(c.SHT_PROGBITS, c.SHT_NOBITS, c.SHT_NOTE, c.SHT_STRTAB, c.SHT_DYNSYM, c.SHT_DYNAMIC, c.SHT_X86_64_UNWIND),
    *(c.SHT_REL, c.SHT_RELA, c.SHT_RELR, c.SHT_INIT_ARRAY, c.SHT_FINI_ARRAY, c.SHT_PREINIT_ARRAY),
    *(c.SHT_HASH, c.SHT_GNU_HASH, c.SHT_GNU_VERDEF, c.SHT_GNU_VERNEED, c.SHT_GNU_VERSYM, c.SHT_GNU_SFRAME),
}
_KNOWN_SEGMENT_TYPES = {
    *(c.PT_NULL, c.PT_LOAD, c.PT_DYNAMIC, c.PT_INTERP, c.PT_NOTE, c.PT_PHDR, c.PT_TLS),
    *(c.PT_GNU_EH_FRAME, c.PT_GNU_STACK, c.PT_GNU_RELRO, c.PT_GNU_PROPERTY, c.PT_GNU_SFRAME),
}

_GO = ("it holds Go code, whose function table depends on the layout", _LEAVE_UNPERMUTED)
_SIGNED = ("it holds a signature, which a new layout would break", _SIGN_LATER)
_MARKER_SECTIONS = {
    **dict.fromkeys([".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo", ".note.go.buildid"], _GO),
    **dict.fromkeys([".sig", ".signature", ".note.sig", ".note.signature", ".sha256_sig", ".module_sig"], _SIGNED),
    ".svm_heap": ("it is a GraalVM native image, which finds its methods by offset", _LEAVE_UNPERMUTED),
    ".note.bolt_info": ("BOLT has rewritten it, and its relocations are stale", "permute the linker's own output"),
    ".gnu.prelink_undo": ("it is prelinked", "run prelink --undo"),
}
_CHECKSUMMED = ("it checks a FIPS checksum of its own code", _LEAVE_UNPERMUTED)
_MARKER_SYMBOLS = {
    "runtime.pclntab": _GO,
    "FIPS_text_start": _CHECKSUMMED,
    "BORINGSSL_bcm_text_start": _CHECKSUMMED,
    "wolfCrypt_FIPS_first": _CHECKSUMMED,
    "pdumper_load": ("Emacs keeps offsets into its own code and data in its dump file", _LEAVE_UNPERMUTED),
    "_Z14gt_pch_restoreP8_IO_FILE": ("GCC keeps its own addresses in precompiled headers", _LEAVE_UNPERMUTED),
    "__cfi_check": ("its cross-library CFI needs all call targets above __cfi_check", _LEAVE_UNPERMUTED),
    "v8_Default_embedded_blob_code_": ("V8 finds its embedded code by offset", _LEAVE_UNPERMUTED),
}


def validate_linked_file(elf: ElfFile) -> SymbolTable:
    """Return the .symtab of `elf`, or raise an AslpError that says why it cannot be analysed."""
    for section in elf.sections:
        if section.name in _MARKER_SECTIONS:
            raise UnsupportedError(*_MARKER_SECTIONS[section.name])
        # A table that names both the symbol table and a section may be a new relocation format.
        may_relocate = (
            section.type and section.flags & c.SHF_INFO_LINK and section.link and not section.holds_relocations
        )
        if (section.is_alloc or may_relocate) and section.type not in _KNOWN_LOADED_TYPES:
            raise UnsupportedError(f"section {section.name} has the unknown type {section.type:#x}", _LEAVE_UNPERMUTED)
    table = elf.get_section_by_type(c.SHT_SYMTAB)
    if table is None:
        raise UnsupportedError("it has neither a map nor relocations and symbols", _RELINK)
    relocated = [elf.sections[s.info] for s in elf.sections if s.holds_relocations and not s.is_alloc]
    symbols = SymbolTable(elf, table)
    if not any(section.is_alloc for section in relocated) and not _needs_no_relocations(elf, symbols):
        raise UnsupportedError("it has neither a map nor relocations", _RELINK)
    # The C library's start-up code always needs some.
    if (
        elf.get_section_by_name(".init")
        and elf.get_section_by_name(".text")
        and elf.get_section_by_name(".text") not in relocated
    ):
        raise UnsupportedError("it has no relocations for .text", _RELINK)
    _validate_segments(elf)
    if exported := elf.get_section_by_type(c.SHT_DYNSYM):
        _validate_dynamic_symbols(elf, SymbolTable(elf, exported))
    for index in symbols.has_name(_MARKER_SYMBOLS).nonzero()[0].tolist():
        if symbols.section[index] > 0:
            raise UnsupportedError(*_MARKER_SYMBOLS[symbols.get_name(index)])
    return symbols


def _needs_no_relocations(elf: ElfFile, symbols: SymbolTable) -> bool:
    """A library of constant data has none even under -q, which then shows only in its section symbols."""
    has_code = any(section.is_executable and section.size for section in elf.sections)
    return not has_code and bool((symbols.type == c.STT_SECTION).any())


def _validate_dynamic_symbols(elf: ElfFile, symbols: SymbolTable) -> None:
    """strip and objcopy renumber the sections of a file that has static relocations, and leave .dynsym as it was."""
    rows = ((symbols.section > 0) & (symbols.size > 0) & (symbols.type != c.STT_TLS)).nonzero()[0]
    start, end = to_int64([(s.address, s.end) if s.is_alloc else (0, 0) for s in elf.sections])[symbols.section[rows]].T
    for row in rows[(symbols.value[rows] < start) | (symbols.value[rows] >= end)][:1]:
        raise UnsupportedError(f"the dynamic symbol '{symbols.get_name(row)}' is not in its section", _RELINK)


def _validate_segments(elf: ElfFile) -> None:
    hint = "link it with the default linker script"
    for segment in elf.segments:
        if segment.type not in _KNOWN_SEGMENT_TYPES:
            raise UnsupportedError(f"it has a segment of the unknown type {segment.type:#x}", _LEAVE_UNPERMUTED)
        is_mapped = any(load.address - c.PAGE < segment.address < load.end for load in elf.loads)
        # A PT_TLS that holds only .tbss occupies no memory at its address.
        size = segment.filesz if segment.type == c.PT_TLS else segment.memsz
        if size and segment.type not in (c.PT_NULL, c.PT_LOAD, c.PT_GNU_STACK) and not is_mapped:
            raise DamagedError(f"the segment of type {segment.type:#x} has p_vaddr={segment.address:#x}, in no PT_LOAD")
    if any(load.filesz > load.memsz or (load.filesz and (load.address - load.offset) % c.PAGE) for load in elf.loads):
        raise UnsupportedError("a segment cannot be mapped page by page", "link it without -n and -N")
    first = elf.loads[0]
    if first.offset or elf.header["phoff"] != elf.format.header.itemsize:
        raise UnsupportedError("its headers are not at the start of its first segment", hint)
    if sum(segment.type == c.PT_GNU_RELRO for segment in elf.segments) > 1:
        raise UnsupportedError("it has several RELRO segments", hint)
    for lower, upper in itertools.pairwise(elf.loads):
        if not 0 <= upper.address - lower.end <= _MAX_LINKER_GAP + min(upper.align, _MAX_LINKER_GAP * 128):
            raise UnsupportedError(f"the segment at {upper.address:#x} has an address that was chosen by hand", hint)
