"""Curves in bounded memory equal plain lists, and their stored form equals `json.dumps`."""

import io
import json
import tracemalloc
from contextlib import closing
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snakesweep.model.record import Record, TrialStatus
from snakesweep.store.curve import SpooledCurve, decode_curves, encode_curves, merge_by_step
from snakesweep.store.metrics_file import MetricsWriter
from snakesweep.store.spool import Spool
from snakesweep.store.trial_directory import TrialDirectory

CURVES = {'a"]': [(step, step / 7) for step in range(1200)], "b": [(0.5, ["}", {"c": None}])]}


@given(st.lists(st.integers(0, 20), min_size=1, max_size=60))
def test_add_point_in_any_order_matches_dict(steps):
    expected, latest_step = {}, None
    with patch("snakesweep.store.spool.CHUNK_LENGTH", 2):
        curve = SpooledCurve(Spool())
        for value, step in enumerate(steps):
            if step in expected and step != latest_step:
                expected = {earlier: expected[earlier] for earlier in expected if earlier < step}
            expected[step], latest_step = value, step
            curve.add_point(step, value)
        assert list(curve) == sorted(expected.items())
        assert curve.last_value == expected[max(expected)]


@pytest.mark.parametrize("block_length", [1, 7, 4096])
def test_decode_curves_with_any_block_length_inverts_encode_curves(block_length):
    text = b"".join(encode_curves(CURVES)).decode()
    assert text == json.dumps(CURVES) + "\n"
    with patch("snakesweep.store.curve.READ_BLOCK_LENGTH", block_length):
        decoded = decode_curves(io.StringIO(text))
        with pytest.raises(ValueError, match="closing bracket"):
            decode_curves(io.StringIO(text.replace("[3, ", "\0")))
    assert {name: list(points) for name, points in decoded.items()} == CURVES


def test_long_resumed_curve_is_committed_and_read_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("snakesweep.store.trial_directory.MAX_LOADED_CURVE_BYTES", 0)
    monkeypatch.setattr("snakesweep.store.spool.CHUNK_LENGTH", 64)
    monkeypatch.setattr("snakesweep.store.curve.CHUNK_LENGTH", 4)
    directory, position, step_count = TrialDirectory(tmp_path), None, 20_000
    for attempt, steps in enumerate([range(9000), range(9000, step_count)], start=1):
        with closing(MetricsWriter(directory.get_metrics_file(attempt), attempt)) as writer:
            writer.record_resume(position)
            for step in steps:
                writer.write_entry({"step": step, "y": step / 2})
            position = writer.position
    record = Record("t", TrialStatus.DONE, "task", "1", "code", {}, None, curve_names=["y"])
    Spool().write_chunk([])  # imports tempfile
    tracemalloc.start()
    try:
        directory.commit_result(record, directory.read_metrics(2).spooled_curves)
        rows = merge_by_step(directory.read_curve_streams(directory.read_result()))
        assert sum(metrics == {"y": step / 2} for step, metrics in rows) == step_count
        assert tracemalloc.get_traced_memory()[1] < 1_500_000  # the points alone take 2.4 MB
    finally:
        tracemalloc.stop()
