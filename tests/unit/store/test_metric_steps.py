"""Curves from metrics files whose steps repeat or are missing."""

import json

import pytest

from snakesweep.store.trial_directory import TrialDirectory


@pytest.mark.parametrize(
    ("attempts", "expected_curve", "expected_last"),
    [
        ([[(0, 9), (1, 8), (2, 7), (0, 2), (1, 1)]], [(0, 2), (1, 1)], 1),  # a second fold
        ([[(2, 7), (1, 8), (2, 6)]], [(1, 8), (2, 6)], 6),
        ([[(None, 9), (None, 8)], [(None, 9), (None, 8), (None, 7)]], [(0, 9), (1, 8), (2, 7)], 7),
        ([[(None, 9), (None, 8)], [(None, 7), (None, 6)]], None, 6),  # resumed at an unknown step
    ],
)
def test_read_metrics_with_repeated_or_missing_steps_builds_curve(
    tmp_path, attempts, expected_curve, expected_last
):
    directory = TrialDirectory(tmp_path)
    for attempt, points in enumerate(attempts, start=1):
        rows = (json.dumps({"step": step, "y": y}) for step, y in points)
        directory.get_metrics_file(attempt).write_text("\n".join(rows))
    metrics = directory.read_metrics(len(attempts))
    assert (metrics.curves.get("y"), metrics.last_values) == (expected_curve, {"y": expected_last})
