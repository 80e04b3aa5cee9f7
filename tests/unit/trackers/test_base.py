"""Conversion of curves to integer steps."""

from snakesweep.trackers.base import convert_to_integer_steps


def test_convert_to_integer_steps_with_fractional_steps_keeps_them_distinct():
    curves = {"loss": [(0.5, 3), (1, 2)], "lr": [(0, 1), (1, None), (2, 5)]}
    assert convert_to_integer_steps(curves, {"loss": 2, "lr": 4, "note": "text"}) == {
        "loss (step x 1000)": [(500, 3), (1000, 2)],
        "lr": [(0, 1), (2, 5)],
        "loss": [(2, 2)],
        "lr (final)": [(2, 4)],
    }
