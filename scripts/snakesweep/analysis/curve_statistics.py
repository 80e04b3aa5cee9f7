"""Computes a metric's mean and standard deviation over seeds, at every step."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snakesweep.values import Value, is_number


class CurveStatistics(NamedTuple):
    """A learning curve averaged over seeds. Each array has one element for each step."""

    steps: list[float]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    seed_counts: NDArray[np.int64]
    is_interpolated: bool  # the seeds logged at different steps


def compute_curve_statistics(seeds: list[list[tuple[float, Value]]]) -> CurveStatistics | None:
    """Average the seeds' curves, or return None if no seed has a numeric value.

    The result starts at the latest first step of any seed, and includes each seed up to its last
    step. NumPy is used because the `statistics` module is too slow for every step of a curve.
    """
    numeric_curves = ([point for point in points if is_number(point[1])] for points in seeds)
    curves = [curve for curve in numeric_curves if curve]
    if not curves:
        return None

    first_step = max(curve[0][0] for curve in curves)
    steps = sorted({step for curve in curves for step, _ in curve if step >= first_step})
    step_array = np.array(steps, dtype=np.float64)
    mask = np.array([step_array <= curve[-1][0] for curve in curves])  # (seeds, steps)
    seed_counts = mask.sum(axis=0)
    with np.errstate(all="ignore"):  # one seed has no standard deviation, and a value may be NaN
        values = np.array([_interpolate_curve(curve, step_array) for curve in curves])
        mean = np.where(mask, values, 0).sum(axis=0) / seed_counts
        residuals = np.where(mask, abs(values - mean), 0)
        residual_norm = np.hypot.reduce(residuals, axis=0)  # a sum of squares could overflow
        std = np.where(seed_counts > 1, residual_norm / np.sqrt(seed_counts - 1), math.nan)

    logged_count = sum(step >= first_step for curve in curves for step, _ in curve)
    is_interpolated = logged_count < int(seed_counts.sum())
    return CurveStatistics(steps, mean, std, seed_counts, is_interpolated)


def _interpolate_curve(
    curve: list[tuple[float, Value]], steps: NDArray[np.float64]
) -> NDArray[np.float64]:
    points = np.array(curve, dtype=np.float64)  # (points, 2)
    return np.interp(steps, points[:, 0], points[:, 1])
