"""Regular expressions work on every supported Python."""

import re

import pytest

from aslp_rewrite.dwarf.abbreviations import _DECLARATION
from aslp_rewrite.x86.relaxations import _compile_fill_pattern


@pytest.mark.parametrize("pattern", [_DECLARATION, _compile_fill_pattern(4)], ids=["abbreviations", "fill"])
def test_patterns_avoid_the_possessive_repeat_fault_of_early_python_3_11(pattern, capsys):
    """A patched Python cannot show gh-106052, so this reads the parse tree."""
    re.compile(pattern.pattern, re.DEBUG)
    repeated = re.findall(r"^ *POSSESSIVE_REPEAT \d+ MAXREPEAT\n *(\w+)", capsys.readouterr().out, re.MULTILINE)
    assert "ATOMIC_GROUP" in repeated and set(repeated) <= {"ATOMIC_GROUP", "IN"}
