"""Trials with a damaged file are trained again, and the file is kept and named."""

import pytest

from snakesweep import StorageError
from snakesweep.analysis.summary import summarize_configs
from snakesweep.views.run_summary import format_run_summary

RESUMABLE_TASK = """
    import os
    def train(config, trial):
        for step in range((trial.load() or 0) + 1, config.steps + 1):
            assert step < 3 or not os.path.exists("fail")
            trial.log(step, loss=step)
            trial.save(step)
"""
RESUMABLE_SCRIPT = """
    for step in 1 2 3 4; do
        [ -e "$SNAKESWEEP_TRIAL_DIR/$step" ] && continue
        [ $step = 3 ] && [ -e fail ] && exit 1
        echo "{\\"step\\": $step, \\"loss\\": $step}" >> "$SNAKESWEEP_METRICS"
        touch "$SNAKESWEEP_TRIAL_DIR/$step"
    done
"""
DAMAGE_FUNCTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeros": lambda content: content[:-40] + bytes(40),
}


def run_first_attempt(project, should_fail, task="task: train.py:train", steps=4):
    """Run the trial to its end or to a failure at step 3, and return its directory."""
    project.write_file("train.py", RESUMABLE_TASK)
    project.write_file("train.sh", RESUMABLE_SCRIPT)
    project.write_experiment(f"fixed: {{steps: {steps}}}", task)
    if should_fail:
        project.write_file("fail", "")
    project.run_in_process()
    (project.root / "fail").unlink(missing_ok=True)
    [directory] = project.root.glob("results/e/trials/*")
    return directory


def assert_retrained_after_damage(project, path, damage):
    content = DAMAGE_FUNCTIONS[damage](path.read_bytes())
    path.write_bytes(content)
    results = project.run_in_process()
    assert list(project.read_table().status) == ["done"]
    assert list(project.read_table("curves").loss) == [1, 2, 3, 4]
    [kept_path] = path.parent.glob(f"damaged/*/{path.name}")
    assert kept_path.read_bytes() == content
    summary = format_run_summary(results, summarize_configs(results))
    assert str(kept_path.relative_to(project.root)) in summary


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
@pytest.mark.parametrize(
    "name", ["result.jsonl", "metrics.1.jsonl", "checkpoint.pkl", "attempt.json"]
)
def test_function_with_damaged_file_is_retrained(project, name, damage):
    directory = run_first_attempt(project, should_fail=name != "result.jsonl")
    assert_retrained_after_damage(project, directory / name, damage)


@pytest.mark.parametrize("name", ["result.jsonl", "metrics.1.jsonl"])
def test_command_with_damaged_file_is_retrained(project, name):
    directory = run_first_attempt(project, name != "result.jsonl", "command: sh train.sh")
    assert_retrained_after_damage(project, directory / name, "truncated")


def test_function_with_deleted_result_is_retrained(project):
    (run_first_attempt(project, should_fail=False) / "result.jsonl").unlink()
    project.run_in_process()
    assert list(project.read_table("curves").loss) == [1, 2, 3, 4]


def test_metrics_file_with_torn_line_after_checkpoint_is_resumed(project):
    directory = run_first_attempt(project, should_fail=True)
    with open(directory / "metrics.1.jsonl", "a") as file:
        file.write('{"loss": 3, "st')
    [result] = project.run_in_process().trial_results
    assert (result.status, result.record.damaged_files) == ("done", [])


def test_checkpoint_with_overwritten_start_names_file_and_reset_command(project):
    directory = run_first_attempt(project, should_fail=True)
    with open(directory / "checkpoint.pkl", "r+b") as file:
        file.write(bytes(8))
    [result] = project.run_in_process().trial_results
    assert "checkpoint.pkl is damaged" in result.record.error
    assert f"snakesweep reset e --where trial={directory.name}" in result.record.error


def test_result_with_overwritten_middle_names_file_and_reset_command(project):
    path = run_first_attempt(project, should_fail=False, steps=600) / "result.jsonl"
    path.write_bytes(path.read_bytes().replace(b"[2, 2]", bytes(6)))
    with pytest.raises(StorageError, match=r"result\.jsonl are damaged.*snakesweep reset e"):
        project.run_in_process()
