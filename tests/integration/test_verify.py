"""`verify` accepts every correct output, and reports a corrupted field with the name of its symbol."""

import contextlib
import itertools
import json
import random

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from support import (
    CASES,
    FIXED,
    assert_refused,
    build_program,
    get_output,
    read_symbol_addresses,
    run_aslp,
    run_process,
)

import aslp_rewrite
from aslp_rewrite.analysis.constraints.adjacency import join_constraints
from aslp_rewrite.analysis.constraints.alignment import compute_alignments
from aslp_rewrite.analysis.constraints.thunks import plan_thunks
from aslp_rewrite.analysis.references.jump_tables import find_entry_targets
from aslp_rewrite.elf.file import ElfFile
from aslp_rewrite.flags import get_link_flags
from aslp_rewrite.model.rewrite_map import SegmentConstraint
from aslp_rewrite.util.files import read_file
from aslp_rewrite.verify.compare import verify


def iterate_patched_fields(original, rewritten):
    """Yield (file offset, section, acceptable symbol names) for each address field, as pyelftools reads them."""
    with open(original, "rb") as old_file, open(rewritten, "rb") as new_file:
        old, new = ELFFile(old_file), ELFFile(new_file)
        moved, word_size = read_symbol_addresses(rewritten), old.elfclass // 8
        sized = [s for s in old.get_section_by_name(".symtab").iter_symbols() if s["st_size"] and s.name in moved]

        def to_file_offset(address):
            return next(new.address_offsets(address))

        for name in (".text", ".data"):
            table = old.get_section_by_name(".rela" + name) or old.get_section_by_name(".rel" + name)
            for field_address in (relocation["r_offset"] for relocation in table.iter_relocations()):
                containing_symbols = [s for s in sized if 0 <= field_address - s["st_value"] < s["st_size"]]
                if containing_symbols:
                    yield (
                        to_file_offset(
                            moved[containing_symbols[0].name] + field_address - containing_symbols[0]["st_value"]
                        ),
                        name,
                        [s.name for s in containing_symbols],
                    )
        plt = new.get_section_by_name(".rela.plt") or new.get_section_by_name(".rel.plt")
        for index, relocation in enumerate(plt.iter_relocations()):
            name = new.get_section_by_name(".dynsym").get_symbol(relocation["r_info_sym"]).name
            yield to_file_offset(relocation["r_offset"]), ".got", [name]
            yield plt["sh_offset"] + index * word_size * (3 if word_size == 8 else 2), ".rel.plt", [name]
        frames, header = new.get_section_by_name(".eh_frame"), new.get_section_by_name(".eh_frame_hdr")
        fdes = [entry for entry in new.get_dwarf_info().EH_CFI_entries() if hasattr(entry, "cie") and entry.cie]
        for index, fde in enumerate(sorted(fdes, key=lambda fde: fde["initial_location"])):
            names = [name for name, address in moved.items() if address == fde["initial_location"]]
            if names:
                yield frames["sh_offset"] + fde.offset + 8, ".eh_frame", names
                yield header["sh_offset"] + 12 + 8 * index, ".eh_frame_hdr", names


@pytest.mark.parametrize("flags", [(), FIXED, ("-m32",), ("-m32", *FIXED)], ids=" ".join)
def test_catches_every_corrupted_field_and_names_its_symbol(tmp_path, flags):
    original = build_program(tmp_path / "original", CASES / "one_past_end.c", *flags)
    rewritten, corrupted = tmp_path / "rewritten", tmp_path / "corrupted"
    aslp_rewrite.rewrite(original, rewritten, 1)
    assert verify(original, rewritten).differences == []
    fields, rng, missed = list(iterate_patched_fields(original, rewritten)), random.Random(1), []
    assert {section for _, section, _ in fields} == {".text", ".data", ".got", ".rel.plt", ".eh_frame", ".eh_frame_hdr"}
    for offset, section, names in (fields * 2)[:130]:
        data = bytearray(rewritten.read_bytes())
        value = int.from_bytes(data[offset : offset + 4], "little") + rng.choice([1, -1, 4, -8, 16, 64, -4096])
        data[offset : offset + 4] = (value % 2**32).to_bytes(4, "little")
        corrupted.write_bytes(data)
        if not any(
            name in difference.symbol for difference in verify(original, corrupted).differences for name in names
        ):
            missed.append((section, names))
    assert missed == []


@pytest.fixture
def pair(tmp_path):
    original = build_program(tmp_path / "original", CASES / "short_tail_jump.c", "-Os")
    aslp_rewrite.rewrite(original, tmp_path / "rewritten", 1)
    return original, tmp_path / "rewritten"


def patch_program_header(path, segment_type, field_offset, value):
    with open(path, "r+b") as file:
        elf = ELFFile(file)
        index = max(i for i, segment in enumerate(elf.iter_segments()) if segment["p_type"] == segment_type)
        file.seek(elf["e_phoff"] + index * elf["e_phentsize"] + field_offset)
        file.write(value.to_bytes(4, "little"))


@pytest.mark.parametrize(
    ("segment", "field_offset", "value", "problem"),
    [("PT_GNU_RELRO", 40, 0, "RELRO"), ("PT_LOAD", 4, 7, "permissions"), ("PT_GNU_STACK", 4, 7, "0x6474e551")],
)
def test_catches_weaker_protection(pair, segment, field_offset, value, problem):
    patch_program_header(pair[1], segment, field_offset, value)
    result = run_aslp("verify", *pair)
    assert result.returncode == 1 and problem in result.stdout


def test_reports_as_json_and_lists_unchecked_properties(pair):
    report = json.loads(run_aslp("verify", *pair, "--json").stdout)
    assert report["ok"] and report["checked"]["references"] > 30 and report["unchecked"]


def test_verifies_stripped_and_twice_rewritten_files(pair, tmp_path):
    original, rewritten = pair
    prepared, again = tmp_path / "prepared", tmp_path / "again"
    aslp_rewrite.prepare(original, prepared)
    get_output("strip", prepared)
    aslp_rewrite.rewrite(prepared, again, 2)
    for before in (original, prepared, rewritten):
        assert verify(before, again).differences == []
    assert any("no static relocations" in note for note in verify(prepared, again).unchecked)


@pytest.mark.parametrize(
    "flags",
    [["-static"], get_link_flags(), ["-m32", "-fuse-ld=mold", *FIXED]],
    ids=["call of a missing weak function", "biased operand", "mold's GOT base"],
)
def test_a_prepared_original_gives_no_false_difference(tmp_path, flags):
    prepared = build_program(tmp_path / "prepared", CASES / "addend_outside.c", *flags)
    aslp_rewrite.prepare(prepared)
    aslp_rewrite.rewrite(prepared, tmp_path / "rewritten", 1)
    assert verify(prepared, tmp_path / "rewritten").differences == []


def test_a_table_among_code_is_no_difference(tmp_path):
    """As in Haskell's info tables. The stray byte makes the low byte of the address after it look like a call."""
    source = r"""
    extern char target[];
    char *get(void);
    __asm__(".data; .balign 256; .skip 0xe8; .globl target; target: .byte 0; .text; .globl get; .type get, @function;"
            "get: jmp 1f; .byte 0xb0; 1: mov $target, %eax; ret; .size get, . - get");
    int main(void) { return get() != target; }
    """
    original = build_program(tmp_path / "original", source, *FIXED)
    aslp_rewrite.rewrite(original, tmp_path / "rewritten", 1)
    assert get_output(tmp_path / "rewritten") == ""
    assert verify(original, tmp_path / "rewritten").differences == []


def test_rejects_the_output_of_another_program(pair, tmp_path):
    result = run_aslp("verify", build_program(tmp_path / "other", CASES / "aliases.c"), pair[1])
    assert (result.returncode, result.stderr) == (1, "") and f"differences from {tmp_path}/other" in result.stdout
    assert_refused(run_aslp("verify", pair[1], pair[0]), "name the original first")


def make_false_mask(*arguments):
    return np.zeros(len(arguments[1]), bool)


def corrupt_last_entry(program, all_fields, entries, into_code):
    targets = find_entry_targets(program, all_fields, entries, into_code)
    last = np.flatnonzero(targets.is_jump_table_entry)[-1]
    targets.lowest[last] = targets.highest[last] = program.elf.header["entry"]
    return targets


def plan_thunks_everywhere(program, jumps, is_end_in_use, links):
    return plan_thunks(program, jumps, is_end_in_use & False, links._replace(to_previous=links.to_previous * 0))


def omit_constraints(*_):
    return join_constraints([])


# For each case: a function under aslp_rewrite.analysis, and a faulty replacement that corrupts that case.
FAULTS = {
    "aligned_buffer_in_text.c": (
        "driver.compute_alignments",
        lambda *arguments: compute_alignments(*arguments).clip(max=16),
    ),
    "medium_model_alignment.c": ("constraints.alignment.is_standard_section", lambda section: True),
    "patchable_prefix.c": ("constraints.control_flow.link_within_region", omit_constraints),
    "biased_pointer_in_jump_table.c": ("references.unknown_bases.find_entry_targets", corrupt_last_entry),
    "init_fini_range.c": ("constraints.labels._pin_init_and_fini", omit_constraints),
    "image_range_mapped.c": ("driver.find_segment_constraint", lambda *arguments: SegmentConstraint.ORDERED),
    "buffer_after_short_jump.c": ("driver.plan_thunks", plan_thunks_everywhere),
    "script_range": ("references.linker_symbols.is_linker_defined", lambda symbols: np.ones(len(symbols), bool)),
    "script_start_symbol": ("references.linker_symbols.is_linker_defined", lambda symbols: np.ones(len(symbols), bool)),
}


@pytest.mark.parametrize("case", FAULTS)
def test_fails_every_wrong_output_of_a_faulty_analysis(tmp_path, monkeypatch, case):
    source = CASES / case / "main.c" if (CASES / case).is_dir() else CASES / case
    flags = source.read_text().splitlines()[0].split()[2:]
    original, rewritten = tmp_path / "original", tmp_path / "rewritten"
    get_output("gcc", "-O2", "-Wl,-q", source, *flags, "-o", original, cwd=source.parent)
    monkeypatch.setattr("aslp_rewrite.analysis." + FAULTS[case][0], FAULTS[case][1])
    monkeypatch.setattr("aslp_rewrite.analysis.constraints.alignment._find_lowered_sections", make_false_mask)
    failure_count = 0
    for seed in range(8):
        aslp_rewrite.rewrite(original, rewritten, seed)
        if run_process("timeout", 1, rewritten).returncode:
            failure_count += 1
            assert verify(original, rewritten).differences
    assert failure_count


@pytest.mark.parametrize("flags", [(), ("-m32", *FIXED)], ids=" ".join)
def test_catches_a_change_to_any_program_header_field(tmp_path, flags):
    original, rewritten = (
        build_program(tmp_path / "original", CASES / "tls_relaxation.c", *flags),
        tmp_path / "rewritten",
    )
    aslp_rewrite.rewrite(original, rewritten, 1)
    data, missed = read_file(rewritten)[0].copy(), []
    elf = ElfFile(data)
    headers = elf.read_records(int(elf.header["phoff"]), len(elf.segments), elf.format.segment, "the program headers")
    for index, field in itertools.product(range(len(headers)), headers.dtype.names):
        headers[field][index] ^= 2
        (tmp_path / "corrupted").write_bytes(data)
        headers[field][index] ^= 2
        with contextlib.suppress(aslp_rewrite.AslpError):
            missed += [] if verify(original, tmp_path / "corrupted").differences else [(index, field)]
    assert missed == []


def test_lists_a_missing_probe_note(tmp_path):
    original, rewritten = build_program(tmp_path / "original", CASES / "sdt_notes.c"), tmp_path / "rewritten"
    aslp_rewrite.rewrite(original, rewritten, 1)
    get_output("objcopy", "--remove-section=.note.stapsdt", rewritten)
    assert "its probe note is missing" in {difference.problem for difference in verify(original, rewritten).differences}


def test_an_unknown_section_type_is_no_difference(tmp_path):
    original = build_program(
        tmp_path / "original", CASES / "aliases.c", "-fbasic-block-address-map", compiler="clang-19"
    )
    aslp_rewrite.rewrite(original, tmp_path / "rewritten", 1)
    assert verify(original, tmp_path / "rewritten").differences == []
