"""Parsing of Malet logs."""

import math

import pytest

from helpers.malet_logs import make_row, write_log
from snakesweep.malet.log import parse_metric, read_logs
from snakesweep.values import to_canonical_json


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("[1, inf, -inf, nan, None]", [1, math.inf, -math.inf, math.nan, math.nan]),
        ("[np.float64(0.5), np.float32(2e+308), np.float64(None)]", [0.5, math.inf, math.nan]),
        ("[tensor(0.5, device='cuda:0', grad_fn=<MeanBackward0>), np.True_]", [0.5, True]),
        ("Array([1., 2.], dtype=float32)", [1.0, 2.0]),
        ("[ 0.5 -1.   nan]", [0.5, -1.0, math.nan]),
        ("{'a': (1, 2)}", {"a": [1, 2]}),
        ("2e+308once", "infonce"),
        ("exit(1)", "exit(1)"),
    ],
)
def test_parse_metric_python_repr_returns_value(cell, value):
    assert to_canonical_json(parse_metric(cell)) == to_canonical_json(value)


def test_read_logs_header_whitespace_is_stripped(project):
    path = write_log(["x"], [make_row("1", score="0.5")])
    path.write_text(path.read_text().replace("score\n", "score \n"))
    assert read_logs(path.parent)[0].rows[0].metrics == {"score": "0.5"}
