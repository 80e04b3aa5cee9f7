"""The encoding of TSV cells."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from snakesweep.views.tsv import format_tsv_cell

ENCODABLE_TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))


@given(ENCODABLE_TEXT, st.floats())
def test_format_tsv_cell_round_trips_through_csv_reader(text, number):
    line = f"{format_tsv_cell(text)}\t{format_tsv_cell(number)}\n"
    [[actual_text, actual_number]] = csv.reader(io.StringIO(line, newline=""), delimiter="\t")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    assert actual_text == (f"'{text}" if is_formula else text)
    assert repr(float(actual_number)) == repr(number)
