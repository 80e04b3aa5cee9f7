"""Learning-rate schedules."""

import pytest

from snakesweep.tasks.recipes import (
    AwdLstmRecipe,
    GnmtRecipe,
    LogregRecipe,
    Resnet20Recipe,
    Resnet50Recipe,
    TransformerRecipe,
)
from snakesweep.tasks.training.lr_scheduler import LrScheduler


@pytest.mark.parametrize(
    ("recipe", "rates"),
    [
        (Resnet20Recipe(), {0: 0.02, 163: 0.02}),
        (Resnet20Recipe(ranks=4), {0: 0.02, 0.9: 0.02, 1: 0.05, 2: 0.08}),
        (Resnet20Recipe(ranks=4, scale_lr=False), {0: 0.02, 2: 0.02}),
        (
            Resnet20Recipe.from_config({"algorithm": "ddp", "ranks": 8}),
            {0: 0.1, 81.9: 0.1, 82: 0.01, 108.9: 0.01, 109: 0.001},
        ),
        (Resnet50Recipe(), {0: 0.0125, 30: 0.00125}),
        (Resnet50Recipe(ranks=32), {0: 0.1, 2.5: 0.25, 5: 0.4, 30: 0.04, 60: 4e-3, 80: 4e-4}),
        (LogregRecipe(ranks=8), {0: 32}),
        (LogregRecipe(ranks=32), {0: 64}),
        (AwdLstmRecipe(ranks=4), {0: 30, 700: 30}),
        (GnmtRecipe(ranks=8), {0: 2e-5, 0.1: 2e-4, 0.2: 2e-3, 3.2: 1e-3, 3.9: 5e-4, 4.5: 1.25e-4}),
        (TransformerRecipe(ranks=8), {0.499: 0.988e-3, 0.999: 1.976e-3, 3.999: 0.988e-3}),
    ],
)
def test_compute_lr_at_1000_updates_per_epoch_matches_official_rates(recipe, rates):
    scheduler = LrScheduler()
    for epochs, rate in rates.items():
        scheduler.update_count = round(1000 * epochs)
        assert scheduler.compute_lr(recipe, epochs) == pytest.approx(rate), epochs


@pytest.mark.parametrize(
    ("recipe", "losses", "rates"),
    [
        # The first two epochs warm up. Then two bad evaluations halve the rate, to its minimum.
        (
            Resnet20Recipe(ranks=4),
            [1, 1, 2, 1.995, 1.5, 1.5, 1.5, 2, 2, 2, 2, 2],
            [0.02, 0.05, 0.08, 0.08, 0.08, 0.08, 0.08, 0.04, 0.04, 0.02, 0.02, 0.02],
        ),
        (LogregRecipe(ranks=2), [1, 0.995, 0.9, 0.9, 0.9, 0.9], [8, 8, 6, 6, 4.5, 4]),
        # Averaging starts once a loss exceeds the best of those before the latest five.
        (AwdLstmRecipe(ranks=4), [5, 9, 9, 9, 9, 9, 5, 6, 1], [30] * 8 + [15]),
    ],
)
def test_compute_lr_with_adaptive_schedule_follows_validation_loss(recipe, losses, rates):
    scheduler, actual = LrScheduler(), []
    for epoch, loss in enumerate(losses):
        actual.append(scheduler.compute_lr(recipe, epoch))
        scheduler.update_count += 1
        scheduler.record_validation_loss(recipe, loss)
    assert actual == pytest.approx(rates)


def test_lr_scheduler_from_stored_keys_round_trips_every_field():
    stored = {
        "updates": 9,
        "warming_updates": 4,
        "losses": [2.0, 1.0],
        "best_loss": 1.0,
        "stalls": 1,
        "plateaus": 2,
        "is_averaging": True,
    }
    scheduler = LrScheduler.from_dict(stored)
    assert (scheduler.bad_evaluation_count, scheduler.plateau_count) == (1, 2)
    assert scheduler.to_dict() == stored
    assert len(vars(scheduler)) == len(stored)
