"""The view of each kind of experiment, and the results table of a sweep."""

from typing import get_args

import pytest

from snakesweep.analysis.results import Results
from snakesweep.analysis.summary import summarize_configs
from snakesweep.model.experiment import CodeSnapshot, Experiment, Objective, Rule, Task, TrialSpec
from snakesweep.model.record import Record, TrialStatus
from snakesweep.views.experiment_views import VIEWS_BY_RULE, get_experiment_view
from snakesweep.views.formatting import COMMAND_METRICS_HINT

FUNCTION_TASK = Task("function", "train.py:train")
COMMAND_TASK = Task("command", "./train.sh")
MIN_LOSS = Objective("loss", "min")


def create_experiment(directory, task, objective=None, trial_count=0):
    return Experiment(
        name="e",
        task=task,
        code=CodeSnapshot(version="v", fingerprint="v"),
        results_directory=str(directory),
        data_directory=str(directory),
        fields=["x"],
        objective=objective,
        trials=[TrialSpec(f"trial{index}", {"x": index}) for index in range(trial_count)],
    )


def build_sweep_table(directory, trial_metrics, task=FUNCTION_TASK, objective=MIN_LOSS):
    """Build the table, limited to 2 configs and 1 metric. Trials with metrics None are pending."""
    experiment = create_experiment(directory, task, objective, len(trial_metrics))
    records = {}
    for trial, metrics in zip(experiment.trials, trial_metrics, strict=True):
        if metrics is not None:
            record = Record.create_pending(experiment, trial)
            record.status, record.metrics = TrialStatus.DONE, metrics
            records[trial.id] = record
    results = Results(experiment, records)
    ranked = summarize_configs(results)
    view = get_experiment_view(experiment)
    return view.build_results_table(results, ranked, max_configs=2, max_metrics=1)


def test_views_by_rule_covers_every_rule():
    assert set(VIEWS_BY_RULE) == set(get_args(Rule))


@pytest.mark.parametrize(
    ("rule", "title", "table_files"),
    [
        ("train", "Sweep", ("curves.tsv", "summary.tsv")),
        ("benchmark", "Benchmark", ("scaling.tsv",)),
        ("comm_test", "Communication test", ("measurements.tsv", "pairs.tsv")),
    ],
)
def test_get_experiment_view_for_each_rule_has_title_and_files(tmp_path, rule, title, table_files):
    view = get_experiment_view(create_experiment(tmp_path, Task("builtin", "task", rule=rule)))
    assert (view.title, view.table_files) == (title, table_files)


def test_sweep_table_with_objective_ranks_configs_within_limits(tmp_path):
    table = build_sweep_table(tmp_path, [{"other": 0, "loss": loss} for loss in (5, 9, 4)])
    assert table.caption == "Best configs by loss (min), 2 of 3"
    assert table.header == ["x", "loss", "seeds"]
    assert table.rows == [["2", "4", "1 of 1"], ["0", "5", "1 of 1"]]


def test_sweep_table_without_objective_shows_three_metrics(tmp_path):
    table = build_sweep_table(tmp_path, [{"a": 1, "b": 2, "c": 3, "d": 4}], objective=None)
    assert table.header == ["a", "b", "c", "seeds"]


def test_sweep_table_with_misspelled_objective_suggests_metric(tmp_path):
    table = build_sweep_table(tmp_path, [{"losss": 1}], task=COMMAND_TASK)
    [note] = table.notes
    assert "Did you mean 'losss'?" in note
    assert table.rows == []


@pytest.mark.parametrize(("task", "has_hint"), [(COMMAND_TASK, True), (FUNCTION_TASK, False)])
def test_sweep_table_without_metrics_has_hint_only_for_command(tmp_path, task, has_hint):
    table = build_sweep_table(tmp_path, [{}], task=task)
    assert table.notes[0].startswith("No trial reported the objective")
    assert (COMMAND_METRICS_HINT in table.notes) == has_hint


def test_sweep_table_without_done_trials_has_no_lines(tmp_path):
    assert list(build_sweep_table(tmp_path, [None, None]).format_lines()) == []


def test_communication_view_without_measurements_deletes_stale_tables(tmp_path):
    experiment = create_experiment(tmp_path, Task("builtin", "task", rule="comm_test"))
    view = get_experiment_view(experiment)
    experiment.directory.mkdir()
    for name in view.table_files:
        (experiment.directory / name).touch()
    view.write_tables(Results(experiment, records={}), [])
    assert list(experiment.directory.iterdir()) == []
