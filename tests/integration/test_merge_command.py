"""`snakesweep merge`, `resplit` and `status`."""

import json
import os
import shutil

import pytest

from snakesweep.cli.merge import resplit_logs
from snakesweep.views import tsv

TASK = """
    import os
    def train(config):
        assert not os.path.exists(f"fail{config.x}")
        return {"y": [0, config.x + os.path.exists(f"drift{config.x}")]}
"""


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def run_and_move_results(project, values, directory, flag="none"):
    project.write_file(flag, "")
    project.write_experiment(f"grid: {{x: {values}}}")
    project.run_in_process()
    shutil.move("results", directory)
    (project.root / flag).unlink()


def test_merge_overlapping_directories_is_idempotent(project):
    project.write_file("train.py", TASK)
    run_and_move_results(project, [2, 3], "a")
    run_and_move_results(project, [3, 4, 9], "b")
    run_and_move_results(project, [1, 2], "results", flag="fail2")
    project.write_experiment("grid: {x: [1, 2, 3, 4, 5]}")
    output = project.run_snakesweep("merge", "a", "b/e")
    assert "b/e: 2 copied, 1 already here, 0 in conflict" in output
    assert "1 of those copied" in output
    assert list(project.read_table().status) == ["done"] * 4 + ["pending"]
    assert list(project.read_table("curves").y) == [0, 1, 0, 2, 0, 3, 0, 4]
    merged = read_files(project.root / "results")
    project.run_snakesweep("merge", "b", "a", "results")
    assert read_files(project.root / "results") == merged
    assert len(project.plan_jobs()) == 1


def test_merge_conflict_is_reported_and_overwrites_nothing(project):
    project.write_file("train.py", TASK)
    run_and_move_results(project, [1, 2], "other", flag="drift1")
    run_and_move_results(project, [1], "results")
    project.write_experiment("grid: {x: [1, 2]}")
    source_files = read_files(project.root / "other")
    output = project.run_snakesweep("merge", "other", expected_exit_code=1)
    assert f"{project.read_table().trial[0]} differs in y (1 here, 2 there)" in output
    assert list(project.read_table().y) == [1, 2]
    assert read_files(project.root / "other") == source_files
    assert "no snakesweep results" in project.run_snakesweep(
        "merge", "config", expected_exit_code=1
    )


def test_resplit_after_interruption_rewrites_split_logs(project, monkeypatch):
    project.write_experiment("grid: {x: [1, 2, 3, 4, 5]}\nsplit: {partitions: 4}")
    project.run_in_process()
    log = (project.root / "results/e/log.tsv").read_bytes()

    def interrupt_at_second_split(path):
        if path.name == "split_1.tsv":
            raise KeyboardInterrupt
        return atomic_write(path)

    atomic_write = tsv.atomic_write
    with monkeypatch.context() as patch:
        patch.setattr(tsv, "atomic_write", interrupt_at_second_split)
        with pytest.raises(KeyboardInterrupt):
            resplit_logs("e", 3)
    assert project.plan_jobs() == []

    project.run_snakesweep("resplit", "e", "2")
    assert list(project.read_table("log_splits/split_1").score) == [2, 4]
    assert len([*project.root.glob("results/e/log_splits/*")]) == 2
    project.run_snakesweep("resplit", "e", "1")
    assert [*project.root.glob("results/e/log_splits/*")] == []
    assert (project.root / "results/e/log.tsv").read_bytes() == log


def test_status_with_failures_reports_counts_and_best_config(project):
    project.write_file("train.py", TASK)
    project.write_file("fail3", "")
    objective = "\nobjective: {metric: y, mode: max}"
    project.write_experiment("grid: {x: [1, 2, 3]}" + objective)
    assert "unknown until" in project.run_snakesweep("status")
    project.run_in_process()
    project.write_experiment("grid: {x: [1, 2, 3, .inf]}" + objective)
    output = project.run_snakesweep("status")
    for part in (
        "50% of 4",
        "2 done, 1 failed, 1 pending",
        "y 2 with x=2",
        "1 trial failed: Assert",
    ):
        assert part in output
    report = json.loads(project.run_snakesweep("status", "e", "--json"))["e"]
    assert report["best"]["config"] == {"x": 2}
    assert report["failures"][0]["count"] == 1
    assert report["compute_left_s"] > 0


def test_merge_ignores_stale_lease_and_names_truncated_record(project):
    project.write_file("train.py", TASK)
    run_and_move_results(project, [1, 2], "other")
    complete, truncated = (project.root / "other/e/trials").iterdir()
    (truncated / "result.jsonl").write_text("{")
    os.utime(project.write_file(f"results/e/claims/{complete.name}", "token dead-host 1"), (0, 0))
    output = project.run_snakesweep("merge", "other")
    assert "1 copied" in output
    assert f"No readable record for 1 trial, such as {truncated.name}" in output
