from aslp_rewrite.util.text_table import TextTable


def test_right_aligns_only_numeric_columns():
    table = TextTable("Title", ["name", "count", "note"], [["a", "-", "x"], ["longer", "12", ""]])
    assert table.format_lines("  ") == ["Title", "  name    count  note", "  a           -  x", "  longer     12"]
