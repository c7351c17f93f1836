"""Checks that no instruction was patched through the relocation of a jump that the linker deleted."""

import numpy as np

from aslp_rewrite.util.arrays import sort_unique, to_int64
from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.disassembly import PLT_NAMES, Disassembly
from aslp_rewrite.verify.image import RELA

_R_X86_64_PC32, _R_X86_64_PLT32 = 2, 4
_ENTRY_TYPE = np.dtype([("offset", "<i8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])


def check_stale_relocations(comparison: Comparison, disassembly: Disassembly) -> None:
    """A PC-relative field in code that is no operand, and does not hold S + A - P, must be unchanged."""
    old = comparison.old
    tables = [table for table in old.get_sections_by_type(RELA) if old.sections[table.info].is_code]
    if not tables or not old.symtab.names or old.word_size != 8:
        return
    entries = np.concatenate([old.read_table(table, _ENTRY_TYPE) for table in tables])
    entries = entries[np.isin(entries["type"], (_R_X86_64_PC32, _R_X86_64_PLT32))]
    address = to_int64(entries["offset"])
    implied = address + old.read(address, "<i4") - entries["addend"]
    is_stale = (implied != old.symtab.value.take(entries["symbol"], mode="clip")) & ~old.is_in_sections(
        implied, PLT_NAMES
    )
    # A relaxed instruction may have an operand of its own that overlaps the relocation.
    operands = sort_unique(disassembly.operands.field_address[disassembly.operands.width == 4])
    is_stale &= np.searchsorted(operands, address - 3) == np.searchsorted(operands, address + 4)
    is_stale &= ~disassembly.is_undecoded(address) & (comparison.compute_value_deltas(address, 4) != 0)
    address = address[is_stale]
    problem = "it was patched through a relocation that is not an instruction's operand"
    comparison.findings.add_differences(address, comparison.claimed.translate(address), problem)
