"""Field importance follows the effect on the objective, however the configs were sampled."""

import math
import random
from types import SimpleNamespace

import pytest

from snakesweep.analysis.importance import compute_importances
from snakesweep.analysis.summary import ConfigSummary, MetricStatistics
from snakesweep.model.experiment import Objective


def compute_for_loss(configs, get_loss):
    indexed_ranking = []
    for index, config in enumerate(sorted(configs, key=get_loss)):
        metrics = {"loss": MetricStatistics(get_loss(config), None, 1)}
        summary = ConfigSummary(vars(config), index, [], [], [], metrics, 1)
        indexed_ranking.append((summary, index))
    return compute_importances(indexed_ranking, list(vars(configs[0])), Objective("loss", "min"))


def draw_configs(seed, optimizers):
    rng = random.Random(seed)
    return [
        SimpleNamespace(unused=rng.random(), rate=rng.random(), optimizer=optimizer)
        for optimizer in optimizers
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("optimizers", ["a" * 34 + "bcd" * 2, "abcd" * 10])
def test_importance_with_any_sampling_density_ranks_largest_effect_first(seed, optimizers):
    def get_loss(config):
        return 10 * (config.optimizer != "a") + 0.02 * config.rate

    importances = compute_for_loss(draw_configs(seed, optimizers), get_loss)
    assert list(importances) == ["optimizer", "rate", "unused"]
    assert importances["optimizer"] > 0.6
    assert importances["unused"] < 0.05
    assert sum(importances.values()) == pytest.approx(1)


@pytest.mark.parametrize("exploded_loss", [1e300, math.inf])
def test_importance_with_exploding_loss_ranks_its_cause_first(exploded_loss):
    def get_loss(config):
        return exploded_loss if config.rate > 0.9 else config.rate

    assert compute_for_loss(draw_configs(0, "ab" * 20), get_loss)["rate"] > 0.8
