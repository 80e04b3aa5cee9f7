"""The logs, ranking and default plots of a finished sweep."""

import json

import pandas as pd
import pytest
from PIL import Image

from snakesweep.analysis.summary import summarize_configs
from snakesweep.plan.plot_schema import PlotSection
from snakesweep.views.plots.declared import draw_plot
from snakesweep.views.plots.render import write_all_plots
from snakesweep.views.run_summary import format_run_summary

READ_AS_STRINGS = {"dtype": str, "keep_default_na": False}


def test_log_with_missing_fields_and_metrics_has_empty_cells(project):
    project.write_file(
        "train.py",
        """
        def train(config, trial):
            trial.log(0, loss=0.1 + 0.2)
            if config.opt == "adam":
                trial.log(1, loss=-1e-30, late=7)
        """,
    )
    project.write_experiment("grid: [{opt: sgd, momentum: [0, 0.9]}, {opt: adam, net: [[8, a]]}]")
    project.run_in_process()
    log = project.read_table(**READ_AS_STRINGS)
    assert log[["opt", "momentum", "net", "loss", "late"]].values.tolist() == [
        ["sgd", "0", "", "0.30000000000000004", ""],
        ["sgd", "0.9", "", "0.30000000000000004", ""],
        ["adam", "", '[8, "a"]', "-1e-30", "7"],
    ]
    curves = project.read_table("curves", **READ_AS_STRINGS)
    assert list(curves.columns) == ["trial", "step", "loss", "late"]
    assert curves.values.tolist()[-1] == [log.trial[2], "1", "-1e-30", "7"]


def test_log_after_restart_preserves_strings_and_escapes_formulas(project):
    texts = ["infonce", "nano_x", "tab\there", 'line\n"two"', "lone\rreturn", "=1+1", "-x", "@a"]
    project.write_file("train.py", "def train(config):\n    return {'=echo': config.x}")
    project.write_experiment(f"grid: {{x: {json.dumps(texts)}}}")
    project.run_in_process()
    results = project.run_in_process()
    assert [result.record.metrics["=echo"] for result in results.trial_results] == texts
    log = project.read_table(**READ_AS_STRINGS)
    assert list(log.x) == list(log["'=echo"]) == [*texts[:5], "'=1+1", "'-x", "'@a"]
    assert set(log.attempts) == {"1"}


def test_log_with_colliding_metric_name_adds_prefix(project):
    project.write_file("train.py", "def train(config):\n    return {'lr': 0.5, 'status': 'fine'}")
    project.write_experiment("grid: {lr: 1}")
    project.run_in_process()
    row = project.read_table().iloc[0]
    assert list(row[["lr", "metric.lr", "status", "metric.status"]]) == [1, 0.5, "done", "fine"]


def test_ranking_with_incomplete_config_prefers_complete_configs(project):
    project.write_file(
        "train.py",
        """
        SCORES = {"unstable": [0.9, "nan", "inf"], "low": [0.1] * 3, "high": [0.81, 0.82, 0.83]}
        def train(config):
            return {"accuracy": float(SCORES[config.net][config.seed])}
        """,
    )
    project.write_experiment(
        "grid: {net: [unstable, low, high], seed: [0, 1, 2]}\n"
        "objective: {metric: accuracy, mode: max}"
    )
    results = project.run_in_process()
    assert list(project.read_table().status[:3]) == ["done", "diverged", "diverged"]
    assert project.plan_jobs() == []
    summary = project.read_table("summary")
    assert list(summary.net) == ["high", "low", "unstable"]
    assert list(summary.n_seeds) == [3, 3, 1]
    assert list(summary.accuracy_mean) == [0.82, 0.1, 0.9]
    assert summary.accuracy_std[0] == pytest.approx(0.01)
    assert pd.isna(summary.accuracy_std[2])
    assert "1 of 3" in format_run_summary(results, summarize_configs(results))


def test_summary_without_objective_keeps_grid_order(project):
    project.write_experiment("grid: {x: [2, 3, 1]}")
    project.run_in_process()
    assert list(project.read_table("summary").score_mean) == [2, 3, 1]


def test_run_summary_with_misspelled_objective_suggests_metric(project):
    project.write_experiment("objective: {metric: scor, mode: max}")
    results = project.run_in_process()
    assert "Did you mean 'score'?" in format_run_summary(results, summarize_configs(results))


def test_default_plots_have_expected_values_in_grid_order(project):
    project.write_file(
        "train.py",
        """
        def train(config):
            final = config.x * len(config.name) + config.seed
            return {"val/loss": [10 + config.seed, final]}
        """,
    )
    grid = "grid: {name: [zz, '$\\bad$', a], x: [1, 2], seed: [0, 2]}"
    project.write_experiment(grid + "\nobjective: {metric: val/loss, mode: min}")
    results = project.run_in_process()
    ranked = summarize_configs(results)
    write_all_plots(results, ranked)
    directory = project.root / "results/e/plots"
    [field_plot_file] = directory.glob("val_loss_vs_x*.tsv")
    line = pd.read_csv(field_plot_file, sep="\t").query("on_line")
    assert line[["x", "name", "val/loss_mean"]].values.tolist() == [[1, "a", 2], [2, "a", 3]]
    [curve_file] = directory.glob("val_loss_curves*.tsv")
    curve = pd.read_csv(curve_file, sep="\t").query("name == 'zz' and x == 2")
    assert list(curve["val/loss_mean"]) == [11, 5]
    assert list(curve["val/loss_std"]) == pytest.approx([2**0.5] * 2)
    assert Image.open(curve_file.with_suffix(".png")).convert("L").getextrema() == (0, 255)
    assert curve_file.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    legend = draw_plot(results, ranked, PlotSection()).figure.legends[0]
    labels = [text.get_text() for text in legend.get_texts()]
    assert (labels[0], labels[4]) == ("name=zz x=1", "name=a x=1 (best)")

    (directory / "user.png").touch()
    project.write_experiment("grid: {name: [a], x: 1, seed: [0, 2]}")
    results = project.run_in_process()
    write_all_plots(results, summarize_configs(results))
    expected_images = [directory / "user.png", curve_file.with_suffix(".png")]
    assert sorted(directory.glob("*.png")) == expected_images


def test_summary_with_missing_metric_reports_seed_count(project):
    source = """
        def train(config):
            return {"acc": [0.9, 0.9, None][config.seed], "loss": [1, None, 1][config.seed]}
    """
    project.write_file("train.py", source)
    project.write_experiment("grid: {seed: [0, 1, 2]}\nobjective: {metric: acc, mode: max}")
    project.run_in_process()
    [row] = project.read_table("summary").itertuples()
    assert (row.acc_mean, row.n_seeds, row.n_planned, row.loss_n) == (0.9, 2, 3, 1)
    assert project.read_table().error[2] == "its objective 'acc' is None, expected a number."
