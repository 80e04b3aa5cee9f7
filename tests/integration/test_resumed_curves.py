"""Curves of resumed trials and of repeated steps, run by a real worker."""

import json

import pytest

from snakesweep.analysis.summary import summarize_configs
from snakesweep.views.run_summary import format_run_summary


@pytest.mark.parametrize("setup", ["log(0); start = load()", "start = load(); log(0)"])
@pytest.mark.parametrize("body", ["log(step); fail(); save()", "save(); log(step); fail()"])
def test_function_with_baseline_resumes_with_uninterrupted_curve(project, setup, body):
    source = f"""
        import os
        def train(config, trial):
            def log(step): trial.log(step, loss=10 - step)
            def load(): return trial.load() or 0
            def save(): trial.save(step)
            def fail():
                if step == 3 and not os.path.exists("failed"):
                    open("failed", "w").close()
                    trial.log(4, loss=0, discarded=1)
                    raise RuntimeError
            {setup}
            for step in range(start + 1, 6):
                {body}
    """
    project.write_file("train.py", source)
    project.write_experiment()
    project.run_in_process()
    results = project.run_in_process()
    [result] = results.trial_results
    assert (result.status, result.record.attempt_count) == ("done", 2)
    assert results.read_curves(result) == {"loss": [[step, 10 - step] for step in range(6)]}
    assert result.record.step_warning is None
    assert not list(project.root.glob("results/e/trials/*/metrics.*"))


def test_function_with_repeated_steps_keeps_all_points_and_warns(project):
    source = """
        def train(config, trial):
            for value, step in enumerate([1, 2, 3, 1, 2]):
                trial.log(step, loss=value)
    """
    project.write_file("train.py", source)
    project.write_experiment()
    results = project.run_in_process()
    [path] = project.root.glob("results/e/trials/*/metrics.1.jsonl")
    assert [json.loads(line)["loss"] for line in path.read_text().splitlines()] == [0, 1, 2, 3, 4]
    assert list(project.read_table("curves").loss) == [3, 4]
    summary = format_run_summary(results, summarize_configs(results))
    assert "The curves of 1 trial omit points: `loss` was logged again" in summary
    assert f"{path.parent.name}/metrics.*.jsonl" in summary
