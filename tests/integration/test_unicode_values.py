"""Composed and decomposed accents are one value."""

from dataclasses import replace

import pytest

from snakesweep.analysis.summary import summarize_configs
from snakesweep.model.identity import TrialIdHasher
from snakesweep.model.record import Record, TrialStatus
from snakesweep.store.store import Store
from snakesweep.values import to_canonical_json
from snakesweep.views.plots.render import write_all_plots

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def test_grid_with_both_spellings_has_one_trial_with_first_spelling(project):
    project.write_experiment(f"grid: {{name: [{DECOMPOSED}, {COMPOSED}, cafe]}}")
    assert project.list_configs() == [{"name": DECOMPOSED}, {"name": "cafe"}]


def test_exclude_with_other_spelling_drops_config(project):
    project.write_experiment(f"grid: {{name: [{DECOMPOSED}, a]}}\nexclude: {{name: {COMPOSED}}}")
    assert project.list_configs() == [{"name": "a"}]


@pytest.mark.parametrize("stored", [COMPOSED, DECOMPOSED])
@pytest.mark.parametrize("planned", [COMPOSED, DECOMPOSED])
def test_record_with_id_of_unnormalized_config_is_reused(project, stored, planned):
    project.write_experiment(f"grid: {{name: {planned}}}")
    experiment, config = project.load_planner().experiment, {"name": stored}
    trial_id = TrialIdHasher(experiment).hash_key(to_canonical_json(config))
    record = Record.create_pending(
        experiment, replace(experiment.trials[0], id=trial_id, config=config)
    )
    directory = Store(experiment.directory).get_trial_directory(trial_id)
    directory.create()
    directory.commit_result(replace(record, status=TrialStatus.DONE), {})
    assert project.plan_jobs() == []


def test_seeds_with_different_spellings_are_one_config_in_summary_and_plots(project):
    grid = f"[{{name: [{COMPOSED}, a], seed: 0}}, {{name: [{DECOMPOSED}, a], seed: 1}}]"
    plots = "plots: {bars: {kind: bar, x: name, y: score}}"
    project.write_experiment(f"grid: {grid}\nsplit: {{by: name}}\n{plots}")
    results = project.run_in_process()
    assert results.experiment.partition_count == 2
    assert write_all_plots(results, summarize_configs(results)) == ([], [])
    for table in ("summary", "plots/bars"):
        assert project.read_table(table).n_seeds.tolist() == [2, 2]
