"""`fast_gpu`: which stored results each value reuses, and resuming across optimizer paths."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers.builtin_tasks import BuiltinTrial
from snakesweep.analysis.reconciliation import read_state
from snakesweep.exceptions import TrialPaused
from snakesweep.model.record import Record, TrialStatus
from snakesweep.store.store import Store
from snakesweep.tasks.training import optimizer as optimizer_module
from snakesweep.tasks.training import trainer

CONFIG = {"data": "breast_cancer", "epochs": 1}
# The ids that release 4c5ad89 gave to logreg with CONFIG.
UNSET_OR_FALSE_ID, TRUE_ID = "teee5b882295d694", "t86b95b8dd9cc235"
RELEASE_RECORDS = {
    "unset": (UNSET_OR_FALSE_ID, CONFIG),
    "false": (UNSET_OR_FALSE_ID, CONFIG | {"fast_gpu": False}),
    "true": (TRUE_ID, CONFIG | {"fast_gpu": True}),
}


def store_record(project, name, **changes):
    trial_id, config = RELEASE_RECORDS[name]
    record = Record(
        trial_id, TrialStatus.DONE, "logreg", "recipe-4", "recipe-4", config, "breast_cancer"
    )
    record = replace(record, attempt_count=1, device_name="NVIDIA H100", **changes)
    directory = Store(project.root / "results/e").get_trial_directory(trial_id)
    directory.create()
    if record.status == TrialStatus.DONE:
        directory.commit_result(record, {})
    else:
        directory.write_attempt(record)


def get_reused_ids(project, body):
    """Return the id of each trial's record, or None if it has no record."""
    project.write_experiment(f"fixed: {{data: breast_cancer, epochs: 1}}\n{body}", "task: logreg")
    state = read_state(project.load_planner().experiment)
    return [trial.id if trial.id in state.records else None for trial in state.experiment.trials]


class EagerGraphs:
    """Replaces CUDA graphs on a CPU, so that the step uses their flat gradient buffer."""

    def __init__(self, device):
        pass

    def run_function(self, function, batch, scalar):
        return function(batch, torch.tensor(scalar))


@pytest.mark.parametrize(
    ("stored", "body", "expected"),
    [
        (["unset"], "", [UNSET_OR_FALSE_ID]),
        (["false"], "grid: {fast_gpu: false}", [UNSET_OR_FALSE_ID]),
        (["true"], "grid: {fast_gpu: true}", [TRUE_ID]),
        (["false", "true"], "grid: {fast_gpu: [false, true]}", [UNSET_OR_FALSE_ID, TRUE_ID]),
        (["unset", "true"], "grid: {fast_gpu: [false, true]}", [UNSET_OR_FALSE_ID, TRUE_ID]),
        (["unset"], "defaults: {fast_gpu: false}", [UNSET_OR_FALSE_ID]),
        (["false"], "", [UNSET_OR_FALSE_ID]),
        (["true"], "", [TRUE_ID]),
        (["unset"], "grid: {fast_gpu: true}", [None]),
        (["true"], "grid: {fast_gpu: false}", [None]),
        (["false"], "grid: {fast_gpu: [auto, false]}", [None, UNSET_OR_FALSE_ID]),
    ],
)
def test_stored_release_results_are_reused_for_matching_value(project, stored, body, expected):
    for name in stored:
        store_record(project, name)
    assert get_reused_ids(project, body) == expected


@pytest.mark.parametrize(
    "changes", [{"metrics": {"fast_gpu_used": True}}, {"status": TrialStatus.PENDING}]
)
def test_fast_gpu_false_does_not_reuse_fast_result(project, changes):
    store_record(project, "unset", **changes)
    assert get_reused_ids(project, "") == [UNSET_OR_FALSE_ID]
    assert get_reused_ids(project, "grid: {fast_gpu: [false, true]}") == [None, None]


def test_fast_gpu_grid_creates_one_trial_per_value(project):
    assert get_reused_ids(project, "grid: {fast_gpu: [auto, false, true]}") == [None] * 3
    project.run_in_process()
    assert list(project.read_table(dtype=str).fast_gpu.str.lower()) == ["auto", "false", "true"]


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("starts_fast", [False, True])
def test_checkpoint_on_other_optimizer_path_resumes_to_same_loss(
    project, monkeypatch, optimizer, starts_fast
):
    def set_fast_path(is_fast):
        for module in (trainer, optimizer_module):
            monkeypatch.setattr(module, "should_use_fast_path", lambda *_: is_fast)

    monkeypatch.setattr(trainer, "CudaGraphCache", EagerGraphs)
    config = {"size": "small", "epochs": 1, "batch_size": 256, "precision": "fp32", "lr": 0.01}
    expected, resumed = (
        BuiltinTrial("resnet20", "digits", optimizer=optimizer, fast_gpu=True, **config)
        for _ in range(2)
    )
    expected.train()
    set_fast_path(starts_fast)
    with pytest.raises(TrialPaused):
        resumed.train(pause_at_question=1)
    set_fast_path(not starts_fast)
    resumed.train()
    for name in ("train_loss", "val_loss"):
        np.testing.assert_allclose(resumed.curves[name], expected.curves[name], rtol=2e-3)
