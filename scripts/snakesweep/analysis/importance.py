"""Estimates how much each swept field changes the objective, from a regression forest."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snakesweep.analysis.selection import get_group_key
from snakesweep.analysis.summary import ConfigSummary
from snakesweep.model.experiment import Objective
from snakesweep.values import is_number

MIN_CONFIGS = 8
MAX_CONFIGS = 5000
TREE_COUNT = 64
EVALUATION_POINT_COUNT = 2048
MAX_COMPRESSED_GAP = 10  # about 10,000 times the median gap


def compute_importances(
    indexed_ranking: list[tuple[ConfigSummary, int]], fields: list[str], objective: Objective
) -> dict[str, float]:
    """Return each field's importance, in descending order. The importances sum to 1.

    The result is empty if too few configs or fields differ. Only the order of a field's values is
    used, so a logarithmic scale has no effect.

    Args:
        indexed_ranking: The output of `assign_ranking_indices`.
        fields: The fields to compare.
        objective: The objective of the ranking.
    """
    stride = max(1, math.ceil(len(indexed_ranking) / MAX_CONFIGS))
    indexed_ranking = indexed_ranking[::stride]
    if len(indexed_ranking) < MIN_CONFIGS:
        return {}
    _, last_ranking_index = indexed_ranking[-1]
    if last_ranking_index == 0:  # all configs are tied
        return {}
    summaries = [summary for summary, _ in indexed_ranking]
    ranking_fractions = np.array([index for _, index in indexed_ranking]) / last_ranking_index
    # The ranking also orders the configs that have no mean, such as pruned ones.
    scores = _compute_compressed_gaps(summaries, objective) + ranking_fractions
    encoded = {name: _encode_field(summaries, name, scores) for name in fields}
    columns = {name: codes for name, codes in encoded.items() if any(codes)}
    if len(columns) < 2:
        return {}
    effects = _compute_total_effects(np.array(list(columns.values())).T, scores)
    if not (total := sum(effects)):
        return {}
    descending = sorted(zip(columns, effects, strict=True), key=lambda pair: -pair[1])
    return {name: effect / total for name, effect in descending}


def _compute_compressed_gaps(
    summaries: list[ConfigSummary], objective: Objective
) -> NDArray[np.float64]:
    """Return each config's distance from the best mean, or the largest one if it has no mean.

    The unit is the median distance. Larger ones grow logarithmically up to `MAX_COMPRESSED_GAP`,
    which limits the weight of an exploding loss.
    """
    statistics = [summary.get_finite_statistics(objective.metric) for summary in summaries]
    means = np.array(
        [objective.sign * item.mean if item else math.nan for item in statistics], float
    )
    if len(set(means[np.isfinite(means)])) < 2:
        return np.zeros(len(summaries))
    with np.errstate(all="ignore"):  # a gap may overflow
        gaps = means - np.nanmin(means)
        compressed = np.minimum(np.arcsinh(gaps / np.median(gaps[gaps > 0])), MAX_COMPRESSED_GAP)
    return np.asarray(np.nan_to_num(compressed, nan=np.nanmax(compressed)), np.float64)


def _encode_field(
    summaries: list[ConfigSummary], name: str, scores: NDArray[np.float64]
) -> list[int]:
    """Return the index of each config's value: numbers ascending, other values by mean score."""
    keys = [get_group_key(summary.config, [name]) for summary in summaries]
    order: dict[tuple[str, ...], Any] = {
        key: summary.config.get(name) for key, summary in zip(keys, summaries, strict=True)
    }
    # NaN, which differs from itself, has no order.
    if not all(is_number(value) and value == value for value in order.values()):
        scores_by_key = defaultdict(list)
        for key, score in zip(keys, scores, strict=True):
            scores_by_key[key].append(score)
        order = {key: fmean(values) for key, values in scores_by_key.items()}
    indices = {key: index for index, key in enumerate(sorted(order, key=order.__getitem__))}
    return [indices[key] for key in keys]


def _compute_total_effects(codes: NDArray[np.int64], scores: NDArray[np.float64]) -> list[float]:
    """Return the mean squared change of the predicted score when one column is drawn again.

    This is proportional to Sobol's total-effect index. A column's distinct values are drawn with
    equal probability, so a poor value that the sampler soon abandoned has its full weight.
    """
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import, and only needed here

    forest = ExtraTreesRegressor(TREE_COUNT, random_state=0).fit(codes, scores)
    shape = 2, EVALUATION_POINT_COUNT, codes.shape[1]
    points, replacements = np.random.default_rng(0).integers(codes.max(axis=0) + 1, size=shape)
    predictions = forest.predict(points)
    effects = []
    for column in range(codes.shape[1]):
        changed_points = points.copy()
        changed_points[:, column] = replacements[:, column]
        effects.append(float(np.mean((forest.predict(changed_points) - predictions) ** 2)))
    return effects
