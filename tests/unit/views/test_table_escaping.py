"""The escaping of table cells in Markdown and LaTeX."""

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from snakesweep.views.table import Table
from snakesweep.views.typeset import format_latex, format_markdown

# Enclosed in letters, since Markdown strips the spaces around a cell.
CELL_TEXTS = st.text("a1_*`|\\<>[]()!&#;:~$-=. ").map(lambda text: f"x{text}x")


@given(st.lists(CELL_TEXTS, min_size=2, max_size=4))
def test_format_markdown_with_special_characters_round_trips(texts):
    page = format_markdown(Table("c", texts, [texts[::-1]], notes=[]))
    tokens = MarkdownIt("js-default").parse(page)
    _caption, *cells = [token for token in tokens if token.type == "inline"]
    for cell, text in zip(cells, [*texts, *texts[::-1]], strict=True):
        assert [(part.type, part.content) for part in cell.children] == [("text", text)]


def test_format_latex_with_special_characters_escapes_them():
    table = Table("a\nb", ["val_loss", "%"], [["[64]", r"\input{x} & 1 ± 2"]], notes=[])
    assert format_latex(table).splitlines()[::2][:4] == [
        "% a b",
        r"\begin{tabular}{ll}",
        r"val\_loss & \% \\",
        r"{[}64{]} & \textbackslash{}input\{x\} \& 1 $\pm$ 2 \\",
    ]
