"""`snakesweep try`, `reset` and `clean`."""

from helpers.project import COUNTING_TASK


def test_try_function_shows_output_and_records_nothing(project):
    project.write_file(
        "train.py",
        """
        def train(config, trial):
            print("running", config)
            trial.log(1, loss=config.lr)
            trial.save({})
        """,
    )
    project.write_experiment("grid: [{opt: sgd, lr: 1}, {opt: adam, lr: 2, beta: 3}]")
    output = project.run_snakesweep("try", "e", "opt=adam", "lr=1e-3")
    assert "running {'opt': 'adam', 'lr': 0.001, 'beta': 3}\nstep 1: loss=0.001\n" in output
    assert not (project.root / "results").exists()
    assert "Did you mean 'lr'?" in project.run_snakesweep("try", "e", "lrr=1", expected_exit_code=1)


def test_try_with_pdb_opens_the_debugger(project):
    project.write_file(
        "train.py", "def train(config):\n    y = config.x * 7\n    breakpoint()\n    1 / 0"
    )
    project.write_experiment("grid: {x: 6}")
    output = project.run_snakesweep(
        "try", "e", "--pdb", stdin="p y\nc\np y + 1\nq\n", expected_exit_code=1
    )
    assert "(Pdb) 42" in output
    assert "(Pdb) 43" in output


def test_try_builtin_task_and_command_apply_arguments(project):
    project.write_experiment("fixed: {data: breast_cancer}", task="task: logreg")
    output = project.run_snakesweep("try", "e", "epochs=2")
    assert "step 2: train_loss=" in output
    assert "step 3" not in output
    assert "greater than 0" in project.run_snakesweep("try", "e", "lr=-1", expected_exit_code=1)
    project.write_experiment("grid: {x: a}", task="command: echo got {x}")
    assert "got b c\n" in project.run_snakesweep("try", "e", "x=b c")


def test_reset_with_conditions_archives_matching_records(project):
    project.write_experiment("grid: {x: [0.001, 2], seed: [1, 2]}")
    project.run_in_process()
    project.pop_calls()
    assert "Did you mean 'seed'?" in project.run_snakesweep(
        "reset", "e", "--where", "sed=1", expected_exit_code=1
    )
    assert "no recorded trial" in project.run_snakesweep(
        "reset", "e", "--where", "x=3", expected_exit_code=1
    )
    project.run_snakesweep("reset", "e", "--where", "x=1e-3", "seed=2", "--where", "status=done")
    project.run_in_process()
    assert project.pop_calls() == ["[('seed', 2), ('x', 0.001)]"]
    assert len(list(project.root.glob("results/e/set-aside/*/*/result.jsonl"))) == 1
    project.run_snakesweep("reset", "e")
    project.run_in_process()
    assert len(project.pop_calls()) == 4


def test_clean_after_confirmation_keeps_valid_records(project):
    def count_results():
        return len(list(project.root.glob("results/e/**/result.jsonl")))

    project.write_experiment("grid: {x: [1, 2]}")
    project.run_in_process()
    project.write_file("train.py", COUNTING_TASK + "    CHANGED = True\n")
    project.run_in_process()
    project.write_experiment("grid: {x: [1]}")
    output = project.run_snakesweep("clean", stdin="n\n")
    assert "2 records would be deleted" in output
    assert "x=2" in output
    assert count_results() == 4
    project.run_snakesweep("clean", stdin="y\n")
    assert count_results() == 2
    project.run_snakesweep("clean", "e", "--all", "--yes")
    assert count_results() == 1
    assert project.plan_jobs() == []
    assert "Nothing to clean" in project.run_snakesweep("clean")


def test_help_and_status_import_no_unneeded_library(project, monkeypatch):
    project.write_experiment()
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    assert "pydantic" not in project.run_snakesweep("--help")
    assert "matplotlib" not in project.run_snakesweep("status")
