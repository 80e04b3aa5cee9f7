"""The checkpoint representation of `TrainState`."""

from dataclasses import fields

from snakesweep.tasks.training.train_step import TrainState

STORED_STATE = {
    "epoch": 2,
    "batch": 3,
    "steps": 13,
    "samples": 130,
    "loss_sum": 1.5,
    "loss_samples": 30,
    "evaluated_at": 1,
    "best": 0.5,
    "has_diverged": False,
    "seconds": {"compute": 2.5},
    "peak_memory_mb": (100, 0),
    "settings": [("A100", "bf16")],
}


def test_train_state_from_stored_keys_round_trips_every_field():
    state = TrainState.from_dict(STORED_STATE)
    assert (state.batch_index, state.step_count, state.best_metric) == (3, 13, 0.5)
    assert state.to_dict() == STORED_STATE
    assert len(fields(TrainState)) == len(STORED_STATE)
