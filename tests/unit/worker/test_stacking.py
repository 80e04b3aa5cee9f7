"""Grouping of trials into stacks."""

from snakesweep.worker.stacking import group_into_stacks

FIXED_VALUES = "data: breast_cancer, epochs: 3, batch_size: 64"


def test_group_into_stacks_splits_by_shared_values_workers_and_size(project):
    def get_stack_sizes(body):
        project.write_experiment(f"fixed: {{{FIXED_VALUES}}}\n{body}", "task: logreg")
        experiment = project.load_planner().experiment
        stacks = group_into_stacks(experiment, experiment.trials, has_gpu=False).values()
        return sorted(map(len, {id(stack): stack for stack in stacks}.values()))

    learning_rates = "lr: {linspace: [0.1, 1, 10]}"
    assert get_stack_sizes(f"grid: {{{learning_rates}, seed: [1, 2]}}") == [10, 10]
    assert get_stack_sizes(f"grid: {{{learning_rates}}}\nsplit: {{workers: 3}}") == [3, 3, 4]
    assert get_stack_sizes("grid: {lr: {linspace: [0.1, 1, 100]}}") == [50, 50]
    assert (
        get_stack_sizes(f"grid: {{{learning_rates}, ranks: 2}}")
        == get_stack_sizes(f"grid: {{{learning_rates}}}\ntimeout: 1h")
        == []
    )
