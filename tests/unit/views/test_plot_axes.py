"""Axis scales, and the curve statistics that they display."""

import math

import pytest

from snakesweep.analysis.curve_statistics import compute_curve_statistics
from snakesweep.exceptions import ConfigError
from snakesweep.views.plots.axes import FieldAxis, MetricScale


def test_curve_statistics_with_different_steps_are_interpolated():
    statistics = compute_curve_statistics([[(0, 0), (10, 10), (20, 20)], [(1, 3), (11, 13)]])
    assert (statistics.steps, statistics.is_interpolated) == ([1, 10, 11, 20], True)
    assert statistics.mean.tolist() == [2, 11, 12, 20]
    assert statistics.seed_counts.tolist() == [2, 2, 2, 1]
    assert not compute_curve_statistics([[(0, 0), (1, 1)], [(0, 5)]]).is_interpolated


@pytest.mark.parametrize(
    ("values", "is_log"),
    [([0.01, 1, 2], True), ([0.9, 0.8, 1e-12], False), ([1, 2, 1e9], False), ([-1, 1, 99], False)],
)
def test_metric_scale_with_skewed_values_is_logarithmic(values, is_log):
    assert MetricScale(values, None).is_log == is_log


@pytest.mark.parametrize(
    ("values", "best_curve", "expected"),
    [
        ([1, 2, 1e9], [], 4000),  # the median, times its ratio to the best value
        ([5, 2, 1], [], 5000),  # the best value, which is the largest
        ([1, 2, 1e9], [3, math.nan, 1], 3000),  # the peak of the best curve
        ([0, 0, 1], [], math.inf),
        ([], [], math.inf),
    ],
)
def test_metric_scale_by_default_derives_outlier_threshold(values, best_curve, expected):
    assert MetricScale(values, None, reference_values=best_curve).outlier_threshold == expected


def test_metric_scale_with_requested_log_scale_omits_only_nonpositive_values():
    scale = MetricScale([0, 1, 2, 1e9], "log")
    assert scale.visible_values == [1, 2, 1e9]
    assert scale.outlier_description == "not above 0"


def test_field_axis_with_negative_value_rejects_log_scale():
    with pytest.raises(ConfigError, match="non-negative values, got -1"):
        FieldAxis([-1, 2], "log", {})
