"""Checks the addresses in .dynamic."""

import numpy as np

from aslp_rewrite.verify.comparison import Comparison
from aslp_rewrite.verify.image import RELR

# The tags whose value is d_ptr in the gABI and in glibc's <elf.h>, less DT_DEBUG.
_POINTER_TAGS = (
    *(3, 4, 5, 6, 7, 12, 13, 17, 23, 25, 26, 32, 36),
    *(0x6FFFFEF5, 0x6FFFFEF6, 0x6FFFFEF7, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE, 0x70000000),
)
_DT_RELRSZ, _DT_RELR = 35, 36


def check_dynamic_section(comparison: Comparison) -> None:
    old, section = comparison.old, comparison.old.get_section_by_name(".dynamic")
    if section is None:
        return
    fields = np.arange(section.address + old.word_size, section.end, 2 * old.word_size)
    tags, values = old.read_words(fields - old.word_size), old.read_words(fields)
    rows = np.isin(tags, _POINTER_TAGS) & (values != 0) & (tags != _DT_RELR)
    comparison.check_pointers("dynamic entries", fields[rows], old.word_size, values[rows])
    for table in comparison.new.get_sections_by_type(RELR):
        for tag, expected in ((_DT_RELR, table.address), (_DT_RELRSZ, table.size)):
            moved = comparison.claimed.translate(fields[tags == tag])
            comparison.mark_checked(moved[comparison.new.read_words(moved) == expected], old.word_size)
            is_wrong = comparison.new.read_words(moved) != expected
            comparison.findings.add_differences(
                fields[tags == tag][is_wrong], moved[is_wrong], "it does not describe .relr.dyn"
            )
