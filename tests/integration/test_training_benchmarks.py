"""Training benchmarks: time to target, phase durations and scaling."""

import re
import shutil
import time
from dataclasses import replace

import pytest

from helpers.builtin_tasks import BuiltinTrial
from helpers.project import REPOSITORY
from snakesweep.analysis.summary import summarize_configs
from snakesweep.exceptions import TrialPaused
from snakesweep.model.experiment import PendingWork
from snakesweep.model.record import Record, TrialStatus
from snakesweep.plan.project import load_planners
from snakesweep.runtime.trial import Trial
from snakesweep.store.store import Store
from snakesweep.tasks.logreg import LogisticRegression
from snakesweep.tasks.training import trainer
from snakesweep.views.plots.render import write_all_plots
from snakesweep.views.run_summary import format_run_summary
from snakesweep.workflow.finalize import rebuild_logs

PHASES = ["startup_s", "data_s", "compute_s", "communication_s", "evaluation_s", "checkpoint_s"]


def create_logreg_trial(**config):
    return BuiltinTrial("logreg", "breast_cancer", **{"lr": 0.01} | config)


def store_results(project, grid, measure):
    """Plan a ResNet-20 benchmark, and store the metrics that `measure` returns for each config."""
    project.write_benchmark(f"grid: {grid}", "resnet20")
    experiment = project.load_planner().experiment
    for trial in experiment.trials:
        metrics = {
            "hardware": "A100",
            "threads": 1,
            "differs": None,
            "target_value": 0.8,
        } | measure(trial.config)
        duration_s = metrics["time_to_target_s"] or 500
        metrics |= {"samples_per_s": 1e4 / duration_s, "sample_unit": "examples", "startup_s": 9}
        metrics |= {"compute_s": 0.7 * duration_s, "communication_s": 0.3 * duration_s}
        metrics |= {"wall_s": duration_s + 9, "best_val_accuracy": 0.75}
        record = replace(
            Record.create_pending(experiment, trial), status=TrialStatus.DONE, metrics=metrics
        )
        directory = Store(experiment.directory).get_trial_directory(trial.id)
        directory.create()
        directory.commit_result(record, {})
    return rebuild_logs(experiment)


def read_scaling_table(project):
    return project.read_table("scaling").select_dtypes("number").fillna(-1)


def test_benchmark_on_reaching_target_stops_at_that_evaluation(project):
    trial = create_logreg_trial(target=0.9)
    result = trial.train()
    *before, (epoch, last) = trial.curves["val_accuracy"]
    assert max(accuracy for _, accuracy in before) < 0.9 <= last == result["best_val_accuracy"]
    assert (result["outcome"], result["epochs_run"], result["steps_run"]) == (
        "reached",
        epoch,
        5 * epoch,  # over all 455 training rows, since none is held out
    )
    assert (result["evaluated_on"], round(last * 114, 6) % 1) == ("test", 0)
    assert result["time_to_target_s"] == result["compute_s"] + result["communication_s"]
    assert result["wall_to_target_s"] == pytest.approx(sum(map(result.get, PHASES)))
    assert (result["official"], result["differs"]) == (False, "data, lr=0.01, target=0.9")
    assert 100 < result["peak_memory_mb"] < 10_000


@pytest.mark.parametrize(("lr", "outcome"), [(3, "missed"), (1e30, "diverged")])
def test_benchmark_with_unreached_target_reports_best_value_and_no_time(project, lr, outcome):
    trial = create_logreg_trial(target=1, lr=lr, weight_decay=0.3)
    result = trial.train()
    accuracies = [accuracy for _, accuracy in trial.curves["val_accuracy"]]
    assert result["outcome"] == outcome
    assert result["time_to_target_s"] is result["wall_to_target_s"] is None
    if outcome == "missed":
        assert result["best_val_accuracy"] == max(accuracies) > accuracies[-1]


@pytest.mark.parametrize(
    ("owner", "method", "phase"),
    [
        (LogisticRegression, "create_generator", "data_s"),
        (LogisticRegression, "compute_loss_and_gradient", "compute_s"),
        (LogisticRegression, "evaluate_split", "evaluation_s"),
        (LogisticRegression, "__init__", "startup_s"),
        (Trial, "save", "checkpoint_s"),
    ],
)
def test_timer_with_slow_method_attributes_time_to_its_phase(
    project, monkeypatch, owner, method, phase
):
    """The clock jumps by an hour in each call, so no load on the machine can matter."""
    original, real_clock, calls = getattr(owner, method), time.perf_counter, []
    monkeypatch.setattr(owner, method, lambda *a: calls.append(1) or original(*a))
    monkeypatch.setattr(time, "perf_counter", lambda: real_clock() + 3600 * len(calls))
    result = create_logreg_trial(target=1, epochs=3).train()
    expected = dict.fromkeys(PHASES, 0) | {phase: len(calls) - (phase == "checkpoint_s")}
    if phase in ("data_s", "compute_s"):  # the warm-up step
        expected |= {phase: len(calls) - 1, "startup_s": 1}
    assert {name: result[name] // 3600 for name in PHASES} == expected


def test_benchmark_resumed_on_other_hardware_reports_both(project, monkeypatch):
    trial = create_logreg_trial(target=0.9)
    monkeypatch.setattr(
        trainer, "get_hardware_name", lambda _: f"kind {min(trial.attempt_count, 2)}"
    )
    for _ in range(2):
        with pytest.raises(TrialPaused):
            trial.train(pause_at_question=1)
    assert trial.train()["hardware"] == "kind 1 + kind 2"


def test_benchmark_when_resumed_keeps_durations_and_stops_at_target(project):
    trial, compute_times_s = create_logreg_trial(target=0.9), [0]
    while len(compute_times_s) == 1 or (trial.checkpoint["position"]["best"] or 0) < 0.9:
        with pytest.raises(TrialPaused):
            trial.train(pause_at_question=1)
        compute_times_s.append(trial.checkpoint["position"]["seconds"]["compute"])
    assert compute_times_s == sorted(set(compute_times_s))
    result, uninterrupted = trial.train(), create_logreg_trial(target=0.9).train()
    assert (result["time_to_target_s"], result["steps_run"]) == (
        compute_times_s[-1],
        uninterrupted["steps_run"],
    )


def test_throughput_benchmark_across_epochs_times_only_steps(project):
    trial = create_logreg_trial(steps=15, epochs=1)
    result = trial.train()
    assert (result["outcome"], result["steps_run"], result["evaluation_s"]) == ("timed", 15, 0)
    assert result["samples_per_s"] * (result["data_s"] + result["compute_s"]) == pytest.approx(
        3 * 455
    )
    assert result["wall_s"] == pytest.approx(sum(map(result.get, PHASES)))
    assert not trial.curves
    assert not trial.directory.checkpoints.list_files()


def test_benchmark_with_ranks_reports_communication_except_with_ddp(project):
    project.write_benchmark(
        "fixed: {data: breast_cancer, steps: 20, ranks: 2}\ngrid: {algorithm: [allreduce, ddp]}"
    )
    project.run_in_process()
    log = project.read_table()
    assert log.communication_s[0] > 0
    assert list(log.communication_s.isna()) == [False, True]


@pytest.mark.parametrize(
    ("task", "body", "message"),
    [
        ("train.py:train", "", "Your own code goes under `experiments`"),
        ("logreg", "target: light", "`target` is a field. Put it under `fixed` or `grid`"),
        ("logreg", "fixed: {target: 89}", "between 0 and 1, not 89. The official target is 0.89"),
        ("logreg", "fixed: {target: lite}", "Did you mean 'light'?"),
        ("logreg", "fixed: {steps: 0}", "greater than or equal to 1"),
        ("resnet50", "fixed: {target: light}", "resnet50 has no light target"),
        ("logreg", "split: {workers: 2}", "unknown key 'split'"),
    ],
)
def test_planning_with_invalid_benchmark_reports_error(project, task, body, message):
    project.write_benchmark(body, task)
    assert message in project.get_planning_error()


def test_preview_of_benchmark_lists_downloads_and_deviations(project):
    project.write_benchmark("fixed: {epochs: 3}", "resnet50")
    assert "You must first download ILSVRC2012_img_train.tar, " in project.format_preview()
    assert "Not the official benchmark. What differs: epochs=3." in project.format_preview()


def test_experiment_with_target_is_rejected(project):
    project.write_experiment("fixed: {data: breast_cancer, target: 0.9}", task="task: logreg")
    assert "belongs to an entry under `benchmarks`" in project.get_planning_error()


def test_example_suite_when_planned_is_official_and_exclusive(project):
    project.write_file("config/grid.yaml", "")
    shutil.copy(REPOSITORY / "config/mlbench.yaml", "config/grid.yaml")
    *benchmarks, _ = load_planners().values()
    assert len({planner.builtin.name for planner in benchmarks}) == 6
    for planner in benchmarks:
        experiment = planner.experiment
        for trial, job in zip(
            experiment.trials,
            planner.plan_jobs(experiment, PendingWork(experiment.trials)),
            strict=True,
        ):
            assert "--exclusive" in job.request.sbatch
            official = experiment.datasets[trial.dataset].official
            deviations = planner.builtin.recipe.from_config(trial.config).list_deviations(official)
            assert deviations == ["algorithm=ddp"] * (trial.config.get("algorithm") == "ddp")


def test_scaling_table_with_several_rank_counts_includes_mlbench_reference(project):
    times = {1: (90, 110), 2: (60, 60), 4: (30, None), 32: (9, 11)}
    results = store_results(
        project,
        "{zip: {ranks: [4, 1, 2, 32], nodes: [1, 1, 1, 8]}, seed: [0, 1]}",
        lambda config: {"time_to_target_s": times[config["ranks"]][config["seed"]]},
    )
    table = read_scaling_table(project)
    assert list(table.n_reached) == [2, 2, 1, 2]
    assert list(table.speedup_mean) == pytest.approx([1, 100 / 60, -1, 10])
    assert list(table.speedup_std) == pytest.approx([-1, 2**0.5 / 6, -1, 2])
    assert list(table.efficiency_mean) == pytest.approx([1, 100 / 120, -1, 10 / 32])
    assert list(table.mlbench_time_s) == [171, 107, 62, -1]
    assert list(table.mlbench_speedup) == pytest.approx([1, 171 / 107, 171 / 62, -1])
    text = format_run_summary(results, summarize_configs(results))
    assert "1 of 2" in text
    assert "official" not in text
    assert "1 of 2" in project.run_snakesweep("status")
    write_all_plots(results, summarize_configs(results))
    assert set(project.read_table("plots/speedup").config.dropna()) == {"MLBench (T4)"}
    assert len(project.read_table("plots/time_split")) == 4 + 3


@pytest.mark.parametrize(
    ("other", "speedup", "published"),
    [
        ({"hardware": "H100"}, -1, 107),
        ({"hardware": "A100 + H100"}, -1, 107),
        ({"threads": 2}, -1, 107),
        ({"differs": "lr=0.1"}, 2, -1),
        ({"differs": "algorithm=ddp"}, 2, 88),
        ({"target_value": 0.7}, 2, -1),
    ],
)
def test_speedup_requires_same_hardware(project, other, speedup, published):
    def measure(config):
        return {"time_to_target_s": 100 / config["ranks"]} | (other if config["ranks"] > 1 else {})

    store_results(project, "{ranks: [1, 2]}", measure)
    row = read_scaling_table(project).iloc[1]
    assert (row.speedup_mean, row.mlbench_time_s) == (speedup, published)


def test_scaling_table_with_diverged_config_keeps_row_and_label(project):
    diverged = {"time_to_target_s": None, "val_accuracy": float("nan"), "differs": "lr=9"}
    results = store_results(project, "{lr: 9}", lambda _: diverged)
    assert list(read_scaling_table(project).n_diverged) == [1]
    assert re.search(
        r"diverged.*0 of 1 +1.*differs: lr=9",
        format_run_summary(results, summarize_configs(results)),
        re.DOTALL,
    )


def test_scaling_baseline_per_config_is_its_minimum_rank_count(project):
    grid = "[{ranks: [1, 2]}, {ranks: [2, 8], size: small}, {ranks: 4, epochs: 9}]"
    results = store_results(project, grid, lambda c: {"time_to_target_s": 80 / c["ranks"] ** 0.5})
    assert '""' not in format_run_summary(
        results, summarize_configs(results)
    )  # for a field that a config lacks
    table = read_scaling_table(project)
    assert list(table.base_ranks) == [1, 1, 2, 2, -1]
    assert list(table.efficiency_mean) == pytest.approx([1, 0.5**0.5, 1, 0.5, -1])


def test_try_command_with_throughput_benchmark_needs_no_objective(project):
    project.write_benchmark("fixed: {data: breast_cancer, steps: 5}")
    assert "outcome: timed" in project.run_snakesweep("try", "e")
