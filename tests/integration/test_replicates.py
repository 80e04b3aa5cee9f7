"""Nested seeds and `replicates` are averaged over, and never ranked."""

import pytest

from snakesweep.analysis.summary import summarize_configs
from snakesweep.views.plots.render import write_all_plots
from snakesweep.workflow.loading import load_state

OBJECTIVE = "objective: {metric: loss, mode: min}"
GRID = "grid: {x: [1, 2], run.seed: [0, 1], fold: [0, 1]}"
# x=1 has the best mean, and x=2 has the best single trial.
TASK = """
    def train(config):
        if config.x == 1:
            return {"loss": 4 + config.fold}
        return {"loss": 10 * config.run.seed + 10 * config.fold}
"""


def run_experiment(project, body):
    project.write_file("train.py", TASK)
    project.write_experiment(f"{OBJECTIVE}\n{body}")
    return project.run_in_process()


def list_means(results):
    ranked = summarize_configs(results)
    return [(item.config, item.metrics["loss"].mean, item.seed_count) for item in ranked]


def test_summary_with_nested_seed_averages_over_it(project):
    results = run_experiment(project, "grid: {x: [1, 2], run.seed: [0, 1], fold: 0}")
    assert list_means(results) == [({"x": 1, "fold": 0}, 4, 2), ({"x": 2, "fold": 0}, 5, 2)]


def test_replicates_added_to_finished_grid_averages_without_rerun(project):
    run_experiment(project, GRID)
    project.write_experiment(f"{OBJECTIVE}\n{GRID}\nreplicates: [fold]")
    assert project.plan_jobs() == []
    assert list_means(project.run_in_process()) == [({"x": 1}, 4.5, 4), ({"x": 2}, 10, 4)]


def test_run_after_replicates_edit_rewrites_summary_without_replicate_columns(project):
    project.write_file("train.py", TASK)
    for replicates, expected_fields in [("[]", ["x", "fold"]), ("[fold]", ["x"])]:
        project.write_experiment(
            f"{OBJECTIVE}\n{GRID}\nsplit: {{workers: 1}}\nreplicates: {replicates}"
        )
        project.run_snakemake("results/e/log.tsv")
        columns = list(project.read_table("summary"))
        assert columns[: columns.index("n_seeds")] == expected_fields


def test_plot_of_one_replicate_field_averages_the_other(project):
    plots = "plots: {folds: {x: fold, y: loss}}"
    results = run_experiment(project, f"{GRID}\nreplicates: fold\n{plots}")
    assert write_all_plots(results, summarize_configs(results)) == ([], [])
    rows = project.read_table("plots/folds")[["fold", "x", "loss_mean", "n_seeds"]]
    assert rows.to_numpy().tolist() == [[0, 1, 4, 2], [1, 1, 5, 2]]
    default_plots = project.root.glob("results/e/plots/*_vs_*.png")
    assert [path.stem for path in default_plots] == ["loss_vs_x"]


def test_confirm_with_nested_seed_runs_each_seed_on_every_fold(project):
    body = f"{GRID}\nreplicates: fold\nconfirm: {{top: 1, seeds: [7, 8, 9]}}"
    project.write_experiment(f"{OBJECTIVE}\n{body}")
    assert load_state("e").pending_work.confirming_count == 6
    best = summarize_configs(run_experiment(project, body))[0]
    assert best.is_confirmed
    assert [result.trial.config for result in best.trials] == [
        {"x": 1, "run.seed": seed, "fold": fold} for fold in (0, 1) for seed in (7, 8, 9)
    ]


def test_confirm_with_field_changes_only_that_seed(project):
    confirm = "confirm: {top: 1, seeds: [7], field: run.seed}"
    results = run_experiment(project, f"fixed: {{split.seed: 3}}\n{GRID}\n{confirm}")
    config = results.trial_results[-1].trial.config
    assert (config["split.seed"], config["run.seed"]) == (3, 7)


def test_nested_seed_under_within_remains_config_field(project):
    project.write_experiment(f"{OBJECTIVE}\n{GRID}\nearly_stop: {{min_step: 1, within: run.seed}}")
    assert project.load_planner().experiment.replicate_fields == {"seed"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("replicates: folds", "'fold'"),
        ("replicates: fold\nignore: fold", "under `ignore`"),
        ("replicates: y\nsearch: {method: sobol, trials: 2, space: {y: [1, 2]}}", "is sampled"),
        ("replicates: fold\nearly_stop: {min_step: 1, within: fold}", "'fold'"),
        ("replicates: fold\nplots: {p: {x: fold, select: {at: {fold: 0}}}}", "not 'fold'"),
        ("confirm: {top: 1, seeds: [1]}", "seed 1 picks the best configs"),
        ("confirm: {top: 1, seeds: [7], field: x}", "seed field 'x'"),
        ("fixed: {split.seed: 0}\nconfirm: {top: 1, seeds: [7]}", "set `field`"),
    ],
)
def test_planning_with_invalid_replicate_field_names_cause(project, body, expected):
    project.write_experiment(f"{OBJECTIVE}\n{GRID}\n{body}")
    assert expected in project.get_planning_error()
