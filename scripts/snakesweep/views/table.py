"""A table of formatted text, for the terminal, the report, Markdown or LaTeX."""

from collections.abc import Iterator
from textwrap import indent
from typing import NamedTuple

from tabulate import tabulate


class Table(NamedTuple):
    """Formatted cells with a caption and notes. table.html reads the fields by name."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    label_column_count: int | None = None  # columns before the numeric ones; None means all
    bold_cells: frozenset[tuple[int, int]] = frozenset()  # (row, column) indices

    def format_lines(self) -> Iterator[str]:
        """Yield the caption, grid and notes for a terminal. Without rows, yield the notes only."""
        if self.rows:
            if self.caption:
                yield f"{self.caption}:"
            yield indent(tabulate(self.rows, self.header, disable_numparse=True), "  ")
        yield from self.notes
