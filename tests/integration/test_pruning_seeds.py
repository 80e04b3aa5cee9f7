"""Early stopping compares means over seeds, so that no single seed decides."""

import threading
from dataclasses import replace

import pytest

from snakesweep.analysis.progress import ProgressReader
from snakesweep.analysis.summary import summarize_configs
from snakesweep.model.job import ResourceRequest
from snakesweep.model.record import TrialStatus
from snakesweep.search.scheduler import AdaptiveScheduler
from snakesweep.workflow.loading import load_state
from snakesweep.workflow.worker_setup import run_trials

SETTINGS = "version: v\nobjective: {metric: loss, mode: min}\nearly_stop: {min_step: 1}"
TASK = """
    def train(config, trial):
        x, seed = config.x, config.run.seed
        for step in range((trial.load() or 0) + 1, 28):
            with open("calls.txt", "a") as calls:
                print(x, seed, step, file=calls)
            trial.log(step, loss=LOSS)
            trial.save(step)
"""
# The mean of x=0 is 0.5, and that of x=1 is 1.
OUTLIER_LOSS = "1.5 if (x, seed) == (0, 0) else x"


def write_sweep(project, loss, values="[0, 1]", body=""):
    project.write_file("train.py", TASK.replace("LOSS", loss))
    project.write_experiment(f"grid: {{x: {values}, run.seed: [0, 1, 2]}}\n{SETTINGS}\n{body}")


def run_queue(*order):
    """Run one worker on the trials with the (x, seed) pairs in `order`, and return all results."""
    experiment = load_state("e").experiment
    trials = {tuple(trial.config.values()): trial for trial in experiment.trials}
    queue = [trials[pair] for pair in order]
    run_trials(experiment, queue, ResourceRequest(), run_id="r", worker_name="w", queue_id="q")
    return load_state("e").results


def list_statuses(results, x):
    return [result.status for result in results.trial_results if result.trial.config["x"] == x]


@pytest.mark.parametrize("seeds", [(0, 1, 2), (1, 0, 2), (2, 1, 0)])
def test_best_config_with_outlier_seed_finishes_each_step_once(project, seeds):
    write_sweep(project, OUTLIER_LOSS)
    results = run_queue((1, 0), (1, 1), (1, 2), *((0, seed) for seed in seeds))
    best = summarize_configs(results)[0]
    assert (best.config, best.metrics["loss"].mean, best.seed_count) == ({"x": 0}, 0.5, 3)
    calls = project.pop_calls()
    assert len(calls) == len(set(calls)) == 6 * 27


def test_seed_stopped_in_ended_job_resumes_in_promoting_job(project):
    write_sweep(project, OUTLIER_LOSS)
    assert list_statuses(run_queue((1, 0), (1, 1), (1, 2), (0, 0)), 0)[0] == "stopped"
    progress_reader = ProgressReader(load_state("e"), threading.Event())
    assert progress_reader.read_progress().counts["stopped"] == 1
    assert list_statuses(run_queue((0, 1)), 0) == ["done", "done", "pending"]
    assert progress_reader.read_progress().counts["stopped"] == 0


def test_requeued_job_with_done_trial_resumes_reopened_seed(project, monkeypatch):
    write_sweep(project, OUTLIER_LOSS)
    run_queue((1, 0), (1, 1), (1, 2), (0, 0))
    with monkeypatch.context() as patch:  # the allocation ends after the job's own trial
        patch.setattr(AdaptiveScheduler, "get_next_trials", lambda self: [])
        assert list_statuses(run_queue((0, 1)), 0) == ["pending", "done", "pending"]
    assert list_statuses(run_queue((0, 1)), 0) == ["done", "done", "pending"]


def test_seed_that_stops_after_promotion_is_reopened(project):
    write_sweep(project, OUTLIER_LOSS)
    results = run_queue((1, 0), (1, 1), (1, 2), (0, 0))
    stopping, promoting, _ = results.trial_results[:3]
    scheduler = AdaptiveScheduler(results.experiment)
    with scheduler.pruner.begin_decision(stopping.trial):
        scheduler.pruner.decide(stopping.trial, {"1": 1.5}, 1)
    directory = results.store.get_trial_directory(stopping.trial.id)
    directory.write_attempt(replace(stopping.record, status=TrialStatus.RUNNING))
    with results.store.get_lease(stopping.trial.id).hold():
        run_queue((0, promoting.trial.config["run.seed"]))
    directory.write_attempt(stopping.record)
    assert [trial.id for trial in scheduler.get_next_trials()] == [stopping.trial.id]
    assert scheduler.get_next_trials() == []


def test_competitor_with_one_good_seed_does_not_stop_best_config(project):
    write_sweep(project, "-1 if (x, seed) == (1, 0) else x")
    results = run_queue((1, 0), (0, 0), (0, 1), (0, 2), (1, 1), (1, 2))
    assert list_statuses(results, 0) == ["done"] * 3


def test_seed_with_nan_at_first_rung_does_not_stop_best_config(project):
    write_sweep(project, "float('nan') if (x, seed, step) == (0, 0, 1) else x")
    results = run_queue((1, 0), (1, 1), (1, 2), (0, 0), (0, 1), (0, 2))
    assert list_statuses(results, 0) == ["done"] * 3


def test_pruning_with_several_seeds_saves_most_steps(project):
    write_sweep(project, OUTLIER_LOSS, values="{range: [0, 27]}")
    results = project.run_in_process()
    assert summarize_configs(results)[0].config == {"x": 0}
    assert all(len(set(list_statuses(results, x))) == 1 for x in range(27))
    assert len(project.pop_calls()) < 0.3 * 27 * 3 * 27
    assert project.plan_jobs() == []


def test_run_with_job_for_each_trial_finishes_reopened_seed(project):
    write_sweep(project, OUTLIER_LOSS)
    run_queue((1, 0), (1, 1), (1, 2), (0, 0))
    assert "e: 6 done" in project.run_snakemake("results/e/log.tsv")
