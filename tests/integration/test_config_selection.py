"""The selection of the best config and step, and the warnings about it."""

import pytest

from snakesweep.analysis.summary import summarize_configs
from snakesweep.views.run_summary import format_run_summary

THREE_SEED_GRID = "{x: [0, 1], seed: [0, 1, 2]}"
CURVE_LOGGING_TASK = """
    LOSSES = {("a", 0): [9, 1, 4, 6], ("a", 1): [9, 5, 1, 6, 0], ("b", 0): [9, 3], ("b", 1): [9, 3]}
    def train(config, trial):
        for step, loss in enumerate(LOSSES[config.x, config.seed]):
            trial.log(step, loss=loss, other=10 * step)
        return {"final": 7}
"""


def run_and_summarize(project, score_expression, grid, mode="max"):
    """Run a task that evaluates `score_expression` on its config `c`. Return the run summary."""
    project.write_file("train.py", f"def train(c): return {{'score': float({score_expression})}}")
    project.write_experiment(f"grid: {grid}\nobjective: {{metric: score, mode: {mode}}}")
    results = project.run_in_process()
    return format_run_summary(results, summarize_configs(results))


def test_best_step_uses_mean_over_steps_common_to_all_seeds(project):
    project.write_file("train.py", CURVE_LOGGING_TASK)
    grid = "grid: {x: [b, a], seed: [0, 1]}\nobjective: {metric: loss, mode: min, step: %s}"
    project.write_experiment(grid % "last")
    project.run_in_process()
    assert list(project.read_table("summary").x) == ["b", "a"]
    project.write_experiment(grid % "best")
    project.run_in_process()
    summary = project.read_table("summary").fillna(-1)
    assert summary[["x", "step", "loss_mean", "other_mean", "final_mean"]].values.tolist() == [
        ["a", 2, 2.5, 20, -1],
        ["b", 1, 3, 10, 7],
    ]
    assert set(project.read_table().attempts) == {1}


def test_best_step_without_curve_uses_final_metrics(project):
    project.write_experiment("grid: {x: [1, 2]}\nobjective: {metric: score, mode: max, step: best}")
    project.run_in_process()
    assert list(project.read_table("summary").score_mean) == [2, 1]


@pytest.mark.parametrize(
    ("score_expression", "values", "warning"),
    [
        ("c.x", "[3, 1, 2]", "The best x, 3, is the highest"),
        ("-c.x", "[3, 0.5, 2]", "The best x, 0.5, is the lowest"),
        ("-abs(c.x - 2)", "[3, 1, 2]", None),
        ("-c.x", "[0, 1, 2]", None),
        ("c.x", "[1, 2]", None),
        ("'nan' if c.x == 4 else c.x", "[1, 2, 3, 4]", None),
    ],
)
def test_run_summary_with_best_value_at_boundary_warns(project, score_expression, values, warning):
    text = run_and_summarize(project, score_expression, f"{{x: {values}}}")
    if warning:
        assert warning in text
    else:
        assert "in the grid" not in text


@pytest.mark.parametrize(("gap", "is_noise"), [(2, True), (2.5, False)])
def test_run_summary_with_runner_up_within_noise_warns(project, gap, is_noise):
    text = run_and_summarize(project, f"c.seed + {gap} * c.x", THREE_SEED_GRID, mode="min")
    assert ("within seed noise of the runner-up, x=1." in text) == is_noise
    assert ("within seed noise" in (project.root / "results/e/summary.md").read_text()) == is_noise


@pytest.mark.parametrize(
    ("divergence_condition", "warning"),
    [
        ("c.x and c.seed", "x=1 has a better mean, but only 1 of 3 seeds."),
        ("c.seed", "Every config lacks a"),
    ],
)
def test_run_summary_with_missing_seeds_warns(project, divergence_condition, warning):
    score_expression = f"'nan' if {divergence_condition} else c.x"
    assert warning in run_and_summarize(project, score_expression, THREE_SEED_GRID)
