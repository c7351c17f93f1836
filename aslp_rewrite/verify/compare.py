"""Runs the checks of `verify` in order."""

from aslp_rewrite.errors import StrPath, add_path_context
from aslp_rewrite.options import Progress, ignore_progress
from aslp_rewrite.util.arrays import is_in_sorted, sort_unique
from aslp_rewrite.util.files import read_file
from aslp_rewrite.verify import (
    alignment,
    bounds,
    code,
    dynamic_relocations,
    dynamic_section,
    function_prefixes,
    jump_tables,
    memory_map,
    probes,
    relocations,
    remaining_bytes,
    segments,
    sframe,
    stale_relocations,
    static_relocations,
    symbols,
    unwind,
)
from aslp_rewrite.verify.claimed_addresses import ClaimedAddressMap
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.disassembly import disassemble_code
from aslp_rewrite.verify.findings import Verdict
from aslp_rewrite.verify.image import Image


def verify(original: StrPath, rewritten: StrPath, *, progress: Progress = ignore_progress) -> Verdict:
    """Compare `rewritten` with `original`, which it was made from. Raises AslpError if either cannot be read."""
    with add_path_context(original):
        old = Image(read_file(original)[0])
        frames = unwind.read_frames(old)
        dynamic = relocations.read_dynamic_relocations(old)
        progress("decoding")
        disassembly = disassemble_code(old, frames.records.T[2:])
        static = relocations.read_static_relocations(old, dynamic, disassembly)
        static = relocations.align_with_operands(old, static, disassembly)
        got_base = relocations.find_got_base(old, static)
    with add_path_context(rewritten):
        new = Image(read_file(rewritten)[0])
        comparison = Comparison(old, new, ClaimedAddressMap(old.data, new.data))
        progress("comparing")
        memory_map.check_memory_map(comparison)
        segments.check_program_headers(comparison)
        if comparison.claimed.has_prepared_original:
            comparison.findings.unchecked.append(
                "alignment and function prefixes, which only the linker's output shows"
            )
        else:
            alignment.check_alignment(comparison)
            function_prefixes.check_function_prefixes(
                comparison, relocations.find_patchable_entries(old, static, dynamic)
            )
        jump_tables.check_jump_tables(comparison, disassembly, relocations.find_table_entries(old, static))
        takes_address = ~is_in_sorted(
            static.field_address, sort_unique(disassembly.operands.field_address[disassembly.operands.is_branch])
        )
        bounds.check_bounds(comparison, static.field_address[takes_address], static.symbol[takes_address])
        pointer_targets = static_relocations.check_static_relocations(
            comparison, static, dynamic, disassembly, got_base
        )
        stale_relocations.check_stale_relocations(comparison, disassembly)
        dynamic_relocations.check_dynamic_relocations(comparison, dynamic, static)
        code.check_code(comparison, disassembly, relocations.find_relocated_fields(old, static, dynamic))
        code.check_thunk_addresses(comparison, pointer_targets)
        code.check_i386_plt(comparison, disassembly, got_base)
        unwind.check_unwind(comparison, frames)
        sframe.check_sframe(comparison)
        dynamic_section.check_dynamic_section(comparison)
        symbols.check_dynamic_symbols(comparison)
        symbols.check_symbol_table(comparison)
        probes.check_probes(comparison)
        remaining_bytes.check_remaining_bytes(comparison, bool(len(static.field_address)), got_base)
    if any(section.name.startswith(".debug_") for section in new.sections):
        comparison.findings.unchecked.append("the debug info")
    comparison.findings.unchecked.append(
        "whether the program depends on a distance that no relocation or instruction shows"
    )
    return comparison.findings.build_verdict()
