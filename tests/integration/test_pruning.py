"""Successive halving: which trials stop, what is kept, and how they resume."""

import pickle
import subprocess
import sys

import pytest

from helpers.log_capture import capture_log
from snakesweep.analysis.summary import summarize_configs
from snakesweep.views.plots.render import write_all_plots
from snakesweep.views.run_summary import format_run_summary

OBJECTIVE = "objective: {metric: loss, mode: min}"
EARLY_STOP = "early_stop: {min_step: 1, factor: 3}"
TASK = """
    def train(config, trial):
        for step in range((trial.load() or 0) + 1, 11):
            if trial.rank == 0:
                with open("calls.txt", "a") as calls:
                    print(config.x, config.get("seed", 0), step, file=calls)
            trial.log(step, loss=config.x + 1 / step)
            trial.save(step)
        return {"test": config.x}
"""


def read_last_steps(project, field="x"):
    log = project.read_table().set_index("trial")
    steps = project.read_table("curves").groupby("trial").step.max()
    return {log[field][trial]: step for trial, step in steps.items()}


def run_after_best_config(project, body, task="task: train.py:train"):
    """Finish x=0, and then run two worse configs with `early_stop`."""
    project.write_experiment(f"grid: {{x: 0}}\n{OBJECTIVE}\n{body}", task)
    project.run_in_process()
    project.write_experiment(f"grid: {{x: [0, 1, 2]}}\n{OBJECTIVE}\n{EARLY_STOP}\n{body}", task)
    return project.run_in_process()


def test_pruning_matches_successive_halving_and_stopped_trials_resume(project):
    project.write_file("train.py", TASK)
    grid = f"grid: {{x: {{range: [0, 27]}}}}\n{OBJECTIVE}\nkeep_checkpoints: none"
    project.write_experiment(f"{grid}\n{EARLY_STOP}")
    results = project.run_in_process()
    configs_by_rung, expected = {1: [], 3: [], 9: []}, {}
    for x in dict.fromkeys(int(call.split()[0]) for call in project.pop_calls()):
        for rung, configs in configs_by_rung.items():
            configs.append(x)
            if x not in sorted(configs)[: max(1, len(configs) // 3)]:
                expected[x] = rung
                break
        expected.setdefault(x, 10)
    assert read_last_steps(project) == expected
    assert sum(expected.values()) < 100
    stopped = [
        result for result in results.trial_results if expected[result.trial.config["x"]] < 10
    ]
    assert {result.status for result in stopped} == {"stopped"}
    for result in stopped:
        saved = results.store.get_trial_directory(
            result.trial.id
        ).checkpoints.single_process_path.read_bytes()
        assert pickle.loads(saved) == expected[result.trial.config["x"]]
    summary = project.read_table("summary")
    assert summary.loss_mean.notna().tolist() == sorted((summary.n_stopped == 0), reverse=True)
    assert project.plan_jobs() == []
    assert write_all_plots(results, summarize_configs(results)) == ([], [])

    project.write_experiment(grid)
    assert f"stopped early, {len(stopped)} resume" in project.format_preview()
    assert project.run_in_process().status_counts["done"] == 27
    assert len(project.pop_calls()) == 270 - sum(expected.values())
    assert (
        project.read_table("curves").groupby("trial").step.agg(tuple).tolist()
        == [tuple(range(1, 11))] * 27
    )


def test_stopped_trial_with_best_last_value_is_not_ranked(project):
    project.write_file("train.py", TASK.replace("config.x + 1 / step", "config.x + step"))
    results = run_after_best_config(project, "")
    assert project.read_table().loss.tolist() == [10, 2, 3]
    summary = format_run_summary(results, summarize_configs(results))
    assert "1 done, 2 stopped" in summary
    assert "1 of 3" in summary
    assert project.read_table("summary").x[0] == 0


def test_pruning_decides_per_config_and_within_groups(project):
    project.write_file("train.py", TASK.replace("1 / step", "7 * config.seed + 50 * config.group"))
    grid = "grid: {x: {range: [0, 6]}, group: [0, 1], seed: [0, 1]}"
    project.write_experiment(f"{grid}\n{OBJECTIVE}\nearly_stop: {{min_step: 1, within: group}}")
    project.run_in_process()
    log = project.read_table()
    assert log.groupby(["x", "group"]).status.nunique().max() == 1
    assert set(log.query("status == 'done'").group) == {0, 1}
    assert "stopped" in set(log.status)


def test_changed_stop_rule_reevaluates_stored_curves(project):
    project.write_file("train.py", TASK)
    run_after_best_config(project, "")
    project.pop_calls()
    grid = f"grid: {{x: [0, 1, 2]}}\n{OBJECTIVE}"
    project.write_experiment(f"{grid}\nearly_stop: {{min_step: 1, factor: 4}}")
    assert (project.run_in_process().status_counts["stopped"], project.pop_calls()) == (2, [])
    project.write_experiment(f"{grid}\nearly_stop: {{min_step: 2}}")
    project.run_in_process()
    assert sorted(project.pop_calls()) == ["1 0 2", "2 0 2"]


def test_pruning_by_other_metric_uses_that_metric(project):
    project.write_file("train.py", TASK.replace("1 / step", "1 / step, other=config.x"))
    run_after_best_config(project, "")
    stop = "early_stop: {min_step: 1, by: {metric: other, mode: max}}"
    project.write_experiment(f"grid: {{x: [0, 1, 2]}}\n{OBJECTIVE}\n{stop}")
    assert [result.status for result in project.run_in_process().trial_results] == [
        "done",
        "stopped",
        "done",
    ]


def test_rung_at_last_step_prunes_nothing(project):
    project.write_file("train.py", TASK.replace("11", "2"))
    assert run_after_best_config(project, "").status_counts["done"] == 3


def test_rung_at_max_step_prunes_nothing(project):
    project.write_file("train.py", TASK.replace("11", "11 if config.x == 0 else 2"))
    run_after_best_config(project, "")
    project.write_experiment(
        f"grid: {{x: [0, 3]}}\n{OBJECTIVE}\nearly_stop: {{min_step: 1, max_step: 1}}"
    )
    assert project.run_in_process().status_counts["done"] == 2


def test_trial_that_fails_after_decision_is_failed(project):
    project.write_file(
        "train.py", TASK.replace("save(step)", "save((lambda: 0) if config.x else step)")
    )
    assert run_after_best_config(project, "").status_counts["failed"] == 2


def test_pruned_function_without_checkpoints_stops_at_next_step(project):
    project.write_file("train.py", TASK.replace("trial.save(step)", "pass"))
    assert run_after_best_config(project, "").status_counts["stopped"] == 2
    assert read_last_steps(project) == {0: 10, 1: 2, 2: 2}


def test_config_that_diverged_later_displaces_no_other(project):
    nan = "config.x or (float('nan') if step > 5 else 0)"
    project.write_file("train.py", TASK.replace("config.x + 1 / step", nan))
    run_after_best_config(project, "")
    assert project.read_table().status[:2].tolist() == ["diverged", "done"]


@pytest.mark.parametrize("step", ["last", "best"])
def test_pruning_with_nan_at_first_rung_compares_at_next_rung(project, step):
    loss = "config.x if step > 1 else float('nan')"
    project.write_file("train.py", TASK.replace("config.x + 1 / step", loss))
    objective = f"objective: {{metric: loss, mode: min, step: {step}}}"
    for values in ("0", "[0, 1, 2]"):
        project.write_experiment(f"grid: {{x: {values}}}\n{objective}\n{EARLY_STOP}")
        project.run_in_process()
    assert read_last_steps(project) == {0: 10, 1: 3, 2: 3}


def test_pruning_with_finite_competitor_stops_nan_configs(project):
    loss = "float('nan') if config.x else 1"
    project.write_file("train.py", TASK.replace("config.x + 1 / step", loss))
    run_after_best_config(project, "")
    project.write_experiment(f"grid: {{x: {{range: [0, 9]}}}}\n{OBJECTIVE}\n{EARLY_STOP}")
    project.run_in_process()
    assert read_last_steps(project) == {0: 10} | dict.fromkeys(range(1, 9), 1)


def test_pruned_command_is_stopped_after_saving(project):
    project.write_file(
        "program.py",
        """
        import json, os, sys, time
        x = int(sys.argv[1])
        for step in range(1, 4):
            with open(os.environ["SNAKESWEEP_METRICS"], "a") as metrics:
                print(json.dumps({"step": step, "loss": x}), file=metrics)
            with open(os.environ["SNAKESWEEP_TRIAL_DIR"] + "/saved", "w") as saved:
                saved.write("complete")
            time.sleep(100 * x)
        """,
    )
    results = run_after_best_config(project, "", "command: python program.py {x}")
    assert [result.status for result in results.trial_results] == ["done", "stopped", "stopped"]
    assert [f.read_text() for f in project.root.glob("results/e/trials/*/files/saved")] == [
        "complete"
    ] * 3


def test_pruned_ranks_stop_together_and_resume_to_same_curve(project):
    fixed = "fixed: {data: breast_cancer, epochs: 4, ranks: 2}\n" + OBJECTIVE.replace("l", "val_l")
    project.write_experiment(f"{fixed}\ngrid: {{lr: 0.1}}", "task: logreg")
    project.run_in_process()
    project.write_experiment(
        f"{fixed}\ngrid: {{lr: [0.1, 1e-4]}}\nearly_stop: true", "task: logreg"
    )
    assert project.run_in_process().status_counts["stopped"] == 1
    assert read_last_steps(project, "lr") == {0.1: 4, 1e-4: 1}
    project.write_experiment(f"{fixed}\ngrid: {{lr: 1e-4}}", "task: logreg")
    [result] = project.run_in_process().trial_results
    resumed = project.read_table("curves")
    assert result.record.attempt_count == 2
    assert (project.root / project.read_table().output_file[0]).read_text().count("step 1:") == 1
    project.run_snakesweep("reset", "e")
    project.run_in_process()
    assert project.read_table("curves").equals(resumed)


@pytest.mark.parametrize("split", ["", "split: {partitions: 2, workers: 2}"])
def test_pruning_across_jobs_compares_all_trials(project, split):
    project.write_file("train.py", TASK)
    project.write_experiment(f"grid: {{x: 0}}\n{OBJECTIVE}")
    project.run_in_process()
    project.write_experiment(f"grid: {{x: [0, 1, 2, 3]}}\n{OBJECTIVE}\n{EARLY_STOP}\n{split}")
    assert "e: 1 done, 3 stopped" in project.run_snakemake("results/e/log.tsv")
    assert "100% of 4" in project.run_snakesweep("status")


def test_attempts_and_decisions_are_logged(project):
    project.write_file("train.py", TASK)
    with capture_log() as log:
        trial_id = run_after_best_config(project, "").trial_results[1].trial.id
    lines = [line for line in log.getvalue().splitlines() if trial_id in line]
    assert [line.removeprefix(f"trial {trial_id}: ") for line in lines] == [
        "attempt 1 started (worker test, stack size 1)",
        "STOP at rung 1 (score 2.0, threshold 1.0)",
        "attempt 1 ended as stopped",
    ]


def test_worker_import_loads_neither_reconciliation_nor_optuna():
    script = "import sys, snakesweep.worker.job; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"optuna", "snakesweep.analysis.reconciliation"} & set(modules)
