"""Trial ids."""

import shutil


def test_builtin_trial_id_depends_on_nondefault_values_and_data_content(project):
    def get_trial_id(fields):
        project.write_experiment(f"fixed: {{{fields}}}", task="task: logreg")
        return project.load_planner().experiment.trials[0].id

    project.write_file("a.txt", "1 1:1\n-1 2:1\n")
    shutil.copy("a.txt", "b.txt")
    first = get_trial_id("data: a.txt, lr: 1")
    assert get_trial_id("data: b.txt, lr: 1.0, epochs: 20, momentum: 0") == first
    assert get_trial_id("data: a.txt, lr: 2") != first
    project.write_file("a.txt", "1 1:2\n-1 2:1\n")
    assert get_trial_id("data: a.txt, lr: 1") != first
