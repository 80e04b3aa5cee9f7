"""The rungs of successive halving."""

from snakesweep.model.search_space import SuccessiveHalvingSpec


def test_get_rung_with_fractional_steps_returns_last_reached_rung():
    get_rung = SuccessiveHalvingSpec(0.1, None, 3, [], "loss", 1, False).get_rung
    assert [get_rung(step) for step in (0, 0.1, 0.29, 0.3, 0.9, 24.3)] == [
        None,
        "0.1",
        "0.1",
        "0.3",
        "0.9",
        "24.3",
    ]
