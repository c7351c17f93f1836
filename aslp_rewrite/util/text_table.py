"""Tables of text, with aligned columns."""

from typing import NamedTuple


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    @property
    def numeric_columns(self) -> list[bool]:
        """For each column, whether any of its cells starts with a digit."""
        return [any(row[index][:1].isdigit() for row in self.rows) for index in range(len(self.header))]

    def format_lines(self, indent: str = "") -> list[str]:
        """Return the title, and then the header and rows after `indent`. Numeric columns are right-aligned."""
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        aligners = [str.rjust if is_numeric else str.ljust for is_numeric in self.numeric_columns]
        lines = [self.title]
        for row in (self.header, *self.rows):
            cells = (align(cell, width) for cell, width, align in zip(row, widths, aligners, strict=True))
            lines.append(indent + "  ".join(cells).rstrip())
        return lines
