"""Expansion of Malet's list comprehensions."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snakesweep.exceptions import SnakesweepError
from snakesweep.malet.comprehension import expand_comprehensions


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("[2**i;1:1:3--5:2:10]", "[2, 4, 32, 128, 512]"),
        ("[10**(-i);1:4:6]", "[0.1, 1e-05]"),
        ("[i/2 + i//2;3:1:4] [-i;5:1:5]", "[2.5] []"),
        ("[[8]*i + [1];1:1:3]", "[[8, 1], [8, 8, 1]]"),
        ("[[*[5, 7], 9][i];0:2:3]", "[5, 9]"),
    ],
)
def test_expand_comprehensions_valid_expression_returns_list(source, values):
    assert expand_comprehensions(f"x: {source}", Path("f")) == f"x: {values}"


@given(st.text("i0129+-*/()[], ", max_size=12))
def test_expand_comprehensions_any_expression_expands_or_raises(expression):
    try:
        outcome = expand_comprehensions(f"[{expression};0:1:3]", Path("f"))
    except SnakesweepError as error:
        outcome = str(error)
    assert outcome.startswith("f:1: cannot expand") or ";" not in outcome
