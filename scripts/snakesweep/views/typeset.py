"""Writes tables as Markdown and as LaTeX, in which users' text stays text."""

import re
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

from snakesweep.analysis.results import Results
from snakesweep.analysis.summary import ConfigSummary
from snakesweep.filesystem import atomic_write
from snakesweep.views.ranking import build_ranking_table
from snakesweep.views.table import Table

TABLE_SUFFIXES = (".tex", ".md")
MAX_SUMMARY_ROWS = 40  # a page
MAX_SUMMARY_METRICS = 6
# An underscore inside a word is safe, and names are easier to read without a backslash.
MARKDOWN_ESCAPE_PATTERN = re.compile(r"[\\`*\[\]<>|&~$#!:@]|(?<![^\W_])_|_(?![^\W_])")
LATEX_REPLACEMENTS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Braces prevent ligatures and option parsing.
    **{character: f"{{{character}}}" for character in "[]*-`'"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}
LATEX_TRANSLATION_TABLE = str.maketrans(LATEX_REPLACEMENTS)


def write_summary_tables(results: Results, ranked: list[ConfigSummary]) -> None:
    """Write the top of the ranking to the experiment's summary.tex and summary.md."""
    experiment = results.experiment
    table = build_ranking_table(experiment, ranked, MAX_SUMMARY_ROWS, MAX_SUMMARY_METRICS)
    for suffix in TABLE_SUFFIXES:
        write_table(experiment.directory / f"summary{suffix}", table)


def write_table(path: Path, table: Table) -> None:
    """Write `table` as LaTeX if `path` ends in .tex, and otherwise as Markdown."""
    text = format_latex(table) if path.suffix == ".tex" else format_markdown(table)
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def format_markdown(table: Table) -> str:
    """Format `table` as GitHub Markdown, with its caption above it and its notes below."""
    caption = _escape_markdown(table.caption)
    header = [_escape_markdown(heading) for heading in table.header]
    rows = _format_cells(table, _escape_markdown, bold_template="**{}**")
    notes = [_escape_markdown(note) for note in table.notes]
    body = tabulate(rows, header, "github", disable_numparse=bool(rows))
    return "\n\n".join([f"{caption}:", body, *notes]) + "\n"


def format_latex(table: Table) -> str:
    """Format `table` as a booktabs tabular, with its caption and notes as comments."""
    header = [_escape_latex(heading) for heading in table.header]
    rows = _format_cells(table, _escape_latex, bold_template=r"\textbf{{{}}}")
    label_count = len(header[: table.label_column_count])
    alignment = "l" * label_count + "r" * (len(header) - label_count)

    lines = [f"% {_to_single_line(text)}" for text in [table.caption, *table.notes]]
    lines.append(r"% Needs \usepackage{booktabs}.")
    lines.append(rf"\begin{{tabular}}{{{alignment}}}")
    lines += [r"\toprule", _format_latex_row(header), r"\midrule"]
    lines += [_format_latex_row(row) for row in rows]
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _format_latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_cells(
    table: Table, escape_text: Callable[[str], str], bold_template: str
) -> list[list[str]]:
    """Escape every cell, and wrap each nonempty cell of `bold_cells` in `bold_template`."""
    cells = [list(map(escape_text, row)) for row in table.rows]
    for row, column in table.bold_cells:
        if cells[row][column]:
            cells[row][column] = bold_template.format(cells[row][column])
    return cells


def _escape_markdown(text: str) -> str:
    return MARKDOWN_ESCAPE_PATTERN.sub(r"\\\g<0>", _to_single_line(text))


def _escape_latex(text: str) -> str:
    return _to_single_line(text).translate(LATEX_TRANSLATION_TABLE)


def _to_single_line(text: str) -> str:
    """Replace line breaks and other unprintable characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
