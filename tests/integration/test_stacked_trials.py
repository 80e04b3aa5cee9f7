"""Trials that train as one stack have the results that they would have alone."""

import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from helpers.builtin_tasks import prepare_array_store
from snakesweep.distributed.process_group import SingleProcessGroup
from snakesweep.tasks.data.prepare import ensure_dataset_prepared
from snakesweep.tasks.logreg import LogisticRegression
from snakesweep.tasks.recipes import LogregRecipe
from snakesweep.worker.executor import CodeChangedError, TrialExecutor
from snakesweep.worker.launcher import Allocation
from snakesweep.worker.worker import Worker

FIXED_VALUES = "data: breast_cancer, epochs: 3, batch_size: 64"


def run_experiment(project, body, stack=True):
    """Run the experiment, and return each trial's result and curves by id."""
    project.write_experiment(f"{body}\nstack: {str(stack).lower()}", "task: logreg")
    results = project.run_in_process()
    return {
        result.trial.id: (result, results.read_curves(result)) for result in results.trial_results
    }


def assert_results_match(stacked, alone):
    assert stacked.keys() == alone.keys()
    for (result, curves), (expected, expected_curves) in zip(
        stacked.values(), alone.values(), strict=True
    ):
        assert (result.status, curves.keys()) == (expected.status, expected_curves.keys())
        if result.status == "done":
            assert result.record.metrics.keys() == expected.record.metrics.keys()
            for name, points in curves.items():
                np.testing.assert_allclose(points, expected_curves[name], rtol=1e-4)


def delete_results(project):
    shutil.rmtree(project.root / "results")


def test_stack_with_diverging_members_matches_single_trials(project):
    grid = """grid:
      optimizer: [sgd, adam, adamw, rmsprop]
      zip: {lr: [0.01, 0.003, 1e37], weight_decay: [0.1, 0, 1e9], schedule: [cosine, step, step]}
      momentum: [0, 0.5]"""
    body = f"fixed: {{{FIXED_VALUES}, eval_every: 0.5}}\n{grid}"
    stacked = run_experiment(project, body)
    assert {result.record.stack_size for result, _ in stacked.values()} == {6}
    assert [result.status for result, _ in stacked.values()] == (
        ["done"] * 4 + ["diverged"] * 2
    ) * 4
    for result, curves in stacked.values():
        output = (project.root / f"results/e/trials/{result.trial.id}/output.log").read_text()
        assert output.count("val_loss=") == len(curves["val_loss"])
    delete_results(project)
    assert_results_match(stacked, run_experiment(project, body, stack=False))


@pytest.mark.parametrize("feature_count", [30, 5000])
def test_stack_with_sparse_rows_matches_single_trials(project, feature_count):
    lines = (
        f"{i % 2 * 2 - 1} {i % 2 + 1}:1 {i % 17 + 3}:0.5 {feature_count}:0.1" for i in range(200)
    )
    project.write_file("sparse.svm", "\n".join(lines))
    body = "fixed: {data: sparse.svm, epochs: 2}\ngrid: {lr: [0.1, 1]}"
    stacked = run_experiment(project, body)
    delete_results(project)
    assert_results_match(stacked, run_experiment(project, body, stack=False))


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rmsprop"])
def test_pruned_member_resumes_alone_from_checkpoint(project, optimizer):
    body = f"fixed: {{{FIXED_VALUES}, optimizer: {optimizer}, momentum: 0.5}}"
    body += "\ngrid: {lr: [1e-2, 3e-3, 1e-3, 3e-4, 1e-4]}\nobjective: {metric: val_loss, mode: min}"
    uninterrupted = run_experiment(project, body)
    delete_results(project)
    pruned = run_experiment(project, body + "\nearly_stop: true")
    stopped = [curves for result, curves in pruned.values() if result.status == "stopped"]
    assert stopped
    assert all(len(curves["val_loss"]) == 1 for curves in stopped)
    assert_results_match(run_experiment(project, body, stack=False), uninterrupted)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "rmsprop"])
def test_members_resumed_at_different_steps_match_single_trials(project, optimizer):
    body = f"fixed: {{data: breast_cancer, epochs: 5, optimizer: {optimizer}}}"
    body += "\nobjective: {metric: val_loss, mode: min}"
    body += "\ngrid: {lr: [1e-2, 3e-3, 1e-3, 3e-4], momentum: [0.5, 0]}"
    pruned = run_experiment(project, body + "\nearly_stop: {min_step: 1, factor: 2}")
    assert len({result.record.pruned_at_step for result, _ in pruned.values()} - {None}) > 1
    extended_body = body.replace("3e-4", "3e-4, 1e-4")
    resumed = run_experiment(project, extended_body)
    delete_results(project)
    assert_results_match(resumed, run_experiment(project, extended_body, stack=False))


def test_stack_with_one_active_member_runs_it_once(project):
    body = f"fixed: {{{FIXED_VALUES}}}\ngrid: {{lr: [1e-2, 1e-3, 1e-4]}}"
    body += "\nobjective: {metric: val_loss, mode: min}"
    run_experiment(project, body + "\nearly_stop: true")
    extended_body = body.replace("1e-4", "1e-4, 0.1") + "\nearly_stop: {factor: 4}"
    states = [
        (result.status, result.record.attempt_count)
        for result, _ in run_experiment(project, extended_body).values()
    ]
    assert states == [("done", 1), ("stopped", 2), ("stopped", 2), ("done", 1)]


def test_stack_after_code_change_does_not_run(project):
    project.write_experiment(f"fixed: {{{FIXED_VALUES}}}\ngrid: {{lr: [0.1, 1]}}", "task: logreg")
    experiment = project.load_planner().experiment
    ensure_dataset_prepared(*experiment.datasets.values(), experiment.data_directory)
    experiment = replace(
        experiment, code=replace(experiment.code, fingerprint="of an older release")
    )
    with pytest.raises(CodeChangedError):
        Worker(TrialExecutor(experiment, "test")).run_queue(experiment.trials)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_stack_resumes_after_interruption_and_splits_after_crash(project, signal_number):
    body = "fixed: {data: breast_cancer, epochs: 40, batch_size: 8, momentum: 0.5}"
    body += "\ngrid: {lr: [1e-3, 2e-3, 3e-3]}"
    uninterrupted = run_experiment(project, body)
    delete_results(project)
    worker = project.start_program("snakesweep", "worker", "e")
    project.wait_for_file("results/e/trials/*/checkpoint.pkl")
    if signal_number == signal.SIGTERM:
        worker.terminate()
    else:
        for child in psutil.Process(worker.pid).children():
            child.kill()
    worker.wait()
    resumed = run_experiment(project, body)
    assert_results_match(resumed, uninterrupted)
    states = {
        (result.record.attempt_count, result.record.stack_size) for result, _ in resumed.values()
    }
    assert states == {(2, 3 if signal_number == signal.SIGTERM else 1)}


def test_resnet20_stacks_only_on_gpu_and_matches_single_trials(project):
    body = "fixed: {data: digits, size: small, epochs: 2, device: cpu, fast_gpu: true}"
    body += "\nearly_stop: {min_step: 1, by: {metric: train_loss, mode: min}}"
    project.write_experiment(
        f"{body}\ngrid: {{seed: [1, 2], lr: [0.1, 1e-2, 1e-4]}}", "task: resnet20"
    )
    alone = project.run_in_process()
    assert {result.record.stack_size for result in alone.trial_results} == {1}
    curves = [alone.read_curves(result) for result in alone.trial_results]
    delete_results(project)
    stacked = project.run_in_process(Allocation(node_gpus=1))
    assert {result.record.stack_size for result in stacked.trial_results} == {6}
    assert [stacked.read_curves(result) for result in stacked.trial_results] == curves
    assert {result.status for result in stacked.trial_results} == {"done", "stopped"}


def test_logreg_analytic_gradient_matches_autograd(project):
    data = prepare_array_store("libsvm", "breast_cancer").directory
    task = LogisticRegression(
        LogregRecipe(data=str(data)), SimpleNamespace(device="cpu", group=SingleProcessGroup())
    )
    task = task.copy_with_weights(torch.randn(3, 30) / 10)
    [batch] = next(task.iterate_steps(1, 0)).batches
    loss = task.compute_loss(task.model, batch)
    [gradient] = torch.autograd.grad(0.25 * loss.sum(), task.model.weight)
    torch.testing.assert_close(
        (task.compute_loss_and_gradient(batch, 0.25), task.model.weight.grad), (loss, gradient)
    )
