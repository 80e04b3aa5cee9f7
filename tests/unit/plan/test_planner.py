"""The planner's errors and its frozen experiments."""

import pytest

from snakesweep.exceptions import ConfigError


def test_planning_invalid_value_sets_error_location(project):
    project.write_experiment("grid: {a: []}")
    with pytest.raises(ConfigError) as caught:
        project.load_planner()
    error = caught.value
    assert (error.file, error.line, error.key) == ("config/grid.yaml", 4, "experiments.e.grid.a")
    assert str(error) == f"config/grid.yaml:4: experiments.e.grid.a: {error.reason}"


def test_create_trial_new_dataset_does_not_mutate_experiment(project):
    project.write_file("new.libsvm", "1 1:0.5\n-1 1:2\n")
    project.write_experiment("", "task: logreg")
    planner = project.load_planner()
    original = planner.experiment
    trial = planner.create_trial({"data": "new.libsvm"})
    assert trial.dataset not in original.datasets
    assert trial.dataset in planner.experiment.datasets
    assert not planner.base_experiment.datasets
