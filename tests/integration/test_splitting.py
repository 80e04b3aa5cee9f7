"""Partitions, queues, and workers that join and exit."""

import json
import os
import signal

import pytest

from helpers.project import wait_until
from helpers.stalling import STALLING_TASK, assert_resumed_without_a_trace, stalled_worker
from snakesweep.worker.executor import MAX_WORKER_FAILURES

GRID = "grid: {opt: [sgd, rmsprop, adam], x: [1, 2, 3, 4]}\n"


def read_split_sizes(project):
    directory = project.root / "results/e/log_splits"
    return [
        len(project.read_table(f"log_splits/split_{i}")) for i in range(len([*directory.glob("*")]))
    ]


@pytest.mark.parametrize(
    ("split", "job_count", "expected_sizes"),
    [
        ("{partitions: 5}", 5, [3, 3, 2, 2, 2]),
        ("{by: opt}", 3, [4, 4, 4]),
        ("{by: opt, groups: [[rmsprop, adam]]}", 2, [8, 4]),
        ("{workers: 3}", 3, []),
        ("{partitions: 2, workers: 2}", 4, [6, 6]),
    ],
)
def test_split_runs_each_trial_once_and_a_change_reruns_none(
    project, split, job_count, expected_sizes
):
    project.write_experiment(f"{GRID}split: {split}")
    project.run_snakemake("results/e/log.tsv")
    assert project.read_snakemake_log().count(": train e: ") == job_count
    calls = project.pop_calls()
    assert len(calls) == len(set(calls)) == 12
    assert list(project.read_table().score) == [1, 2, 3, 4] * 3
    assert read_split_sizes(project) == expected_sizes
    project.write_experiment(GRID + "split: {by: x}")
    project.run_in_process()
    assert project.pop_calls() == []
    assert list(project.read_table("log_splits/split_3").x) == [4, 4, 4]


def test_shared_job_requests_the_maximum_of_its_trials(project):
    resources = (
        "resources: {mem: {by: x, 4: 9G, default: 1G}, partition: {by: opt, sgd: a, default: b}}"
    )
    project.write_experiment(f"{GRID}{resources}\nsplit: {{by: opt}}")
    requests = [(job.request.mem_mb, job.request.partition) for job in project.plan_jobs()]
    assert requests == [(9216, "a"), (9216, "b"), (9216, "b")]
    project.write_experiment(f"{GRID}{resources}\nsplit: {{workers: 2}}")
    assert "Split `by`" in project.get_planning_error()


def test_preview_of_large_grid_suggests_a_split(project):
    project.write_experiment("grid: {x: {range: [0, 500, 1]}}")
    assert "split: {workers:" in project.format_preview()
    project.write_experiment("grid: {x: {range: [0, 500, 1]}}\nsplit: {workers: 200}")
    assert "split: {workers:" not in project.format_preview()


def test_worker_with_reuse_process_keeps_process_and_writes_three_entries_per_trial(project):
    project.write_file("train.py", "import os\ndef train(config): return {'pid': os.getpid()}")
    project.write_experiment(GRID + "reuse_process: true")
    project.run_in_process()
    assert project.read_table().pid.nunique() == 1
    assert len([*project.root.glob("results/e/trials/**/*")]) == 3 * 12
    assert [*project.root.glob("results/e/claims/t*")] == []


def test_concurrent_workers_run_each_trial_once(project):
    project.write_file(
        "train.py",
        """
        import time
        def train(config):
            print(config.x, file=open("calls.txt", "a"), flush=True)
            while len(open("calls.txt").readlines()) < 8:  # so each worker holds one
                time.sleep(0.05)
        """,
    )
    project.write_experiment("grid: {x: {range: [0, 8, 1]}}")
    for worker in [project.start_program("snakesweep", "worker", "e") for _ in range(8)]:
        project.wait_for_exit(worker)
    assert sorted(project.pop_calls()) == list("01234567")
    assert list(project.read_table().status) == ["done"] * 8


def test_killed_job_trial_is_resumed_and_run_succeeds(project):
    project.write_file("train.py", STALLING_TASK)
    project.write_experiment("grid: {x: [1, 2], seed: 0}\nsplit: {workers: 2}")
    controller = project.start_snakemake()
    worker = stalled_worker(project)
    wait_until(lambda: [*project.root.glob("results/e/trials/*/result.jsonl")])
    os.kill(worker, signal.SIGKILL)
    assert "died" in project.wait_for_exit(controller)
    assert_resumed_without_a_trace(project)
    assert (project.root / "results/e/plots/total_curves.png").exists()
    assert "Nothing to be done" in project.run_snakemake()


def test_external_worker_joins_a_run_and_can_be_stopped(project):
    project.write_file("train.py", STALLING_TASK)
    project.write_experiment("grid: {x: [1, 2], seed: 0}\nsplit: {workers: 1}")
    external_worker = project.start_program("snakesweep", "worker", "e")
    stalled_worker(project)
    controller = project.start_snakemake("results/e/log.tsv")
    wait_until(lambda: [*project.root.glob("results/e/trials/*/result.jsonl")])

    project.run_snakesweep("merge")
    assert list(project.read_table().status) == ["running", "done"]
    assert list(project.read_table("curves").step) == [0, 1, 2, *range(6)]
    report = json.loads(project.run_snakesweep("status", "--json"))["e"]
    assert (report["counts"]["running"], report["counts"]["done"]) == (1, 1)
    assert report["time_left_s"] > 0
    assert "1 running trial alone" in project.run_snakesweep("reset", "e", "--where", "x=1")
    watcher = project.start_program("snakesweep", "status", "--watch")
    wait_until(lambda: "50%" in watcher.log.read_text())

    external_worker.terminate()
    assert "interrupted by SIGTERM" in project.wait_for_exit(external_worker, expected_exit_code=1)
    project.wait_for_exit(controller)
    assert_resumed_without_a_trace(project)
    assert "100%" in project.wait_for_exit(watcher)


def test_interrupted_trial_reason_is_in_status_and_output(project):
    project.write_file("train.py", STALLING_TASK)
    project.write_experiment("grid: {x: [1]}")
    worker = project.start_program("snakesweep", "worker", "e")
    stalled_worker(project)
    worker.terminate()
    project.wait_for_exit(worker, expected_exit_code=1)
    assert "1 trial to be resumed: interrupted by SIGTERM" in project.run_snakesweep("status")
    [output] = project.root.glob("results/e/trials/*/output.log")
    assert "attempt 1 was cut short: interrupted by SIGTERM" in output.read_text()


def test_idle_workers_exit_except_one_standby(project):
    project.write_file("train.py", STALLING_TASK)
    project.write_experiment("grid: {x: [1]}")
    project.start_program("snakesweep", "worker", "e")
    stalled_worker(project)
    idle = [project.start_program("snakesweep", "worker", "e") for _ in range(3)]
    wait_until(lambda: [worker.poll() for worker in idle].count(0) == 2)
    [standby] = [worker for worker in idle if worker.poll() is None]
    os.kill(stalled_worker(project), signal.SIGKILL)
    assert "1 done" in project.wait_for_exit(standby)


def test_trial_that_kills_workers_fails_at_the_limit(project):
    project.write_file(
        "train.py",
        "import os, psutil\n"
        "def train(config): os.kill(psutil.Process(os.getsid(0)).ppid(), 9); input()",
    )
    project.write_experiment()
    for _ in range(MAX_WORKER_FAILURES):
        project.run_snakesweep("worker", "e", expected_exit_code=-9)
    assert "workers in a row died" in project.run_snakesweep("worker", "e", expected_exit_code=1)


def test_worker_split_options_select_partitions(project):
    def run_worker(total, *current, expected_exit_code=0):
        return project.run_snakesweep(
            "worker",
            "e",
            f"--total_splits={total}",
            "--curr_split",
            *current,
            expected_exit_code=expected_exit_code,
        )

    project.write_experiment("grid: {opt: [sgd, rmsprop, adam], x: [0.03, 0.3]}")
    run_worker(4, "1")
    assert project.pop_calls() == ["[('opt', 'sgd'), ('x', 0.3)]", "[('opt', 'adam'), ('x', 0.3)]"]
    assert list(project.read_table("log_splits/split_1").status) == ["done", "done"]
    run_worker("opt", "sgd adam")
    assert len(project.pop_calls()) == 2
    run_worker("x", "3e-2", "0.3")
    assert len(project.pop_calls()) == 2
    assert "must be below 4" in run_worker(4, "4", expected_exit_code=1)
    assert "Did you mean 'adam'?" in run_worker("opt", "adan", expected_exit_code=1)


@pytest.mark.parametrize("split", ["", "split: {workers: 2}", "split: {by: opt}"])
def test_circuit_breaker_opens_on_repeated_error_and_rerun_resumes(project, split):
    project.write_file(
        "train.py",
        """
        def train(config):
            print(config.x, file=open("calls.txt", "a"), flush=True)
            return {"y": int(open("setting.txt").read())}
        """,
    )
    project.write_experiment(f"grid: {{opt: [a, b], x: {{range: [0, 100, 1]}}}}\n{split}")
    output = project.run_snakemake(expected_exit_code=1)
    assert "stopped early" in output
    assert output.count("FileNotFoundError") == 1
    assert 0 < project.read_snakemake_log().count(": train e: ") < 60
    assert len(project.pop_calls()) < 60
    assert set(project.read_table().status) == {"failed", "pending"}
    project.write_file("setting.txt", "1")
    project.run_snakesweep("worker", "e")
    assert len(project.pop_calls()) == 200


@pytest.mark.parametrize(
    "failure_condition", ["config.opt != 'c'", "config.x < 5", "config.seed == 1"]
)
def test_circuit_breaker_stays_closed_for_bad_leading_values(project, failure_condition):
    project.write_file("train.py", f"def train(config): assert not ({failure_condition})")
    project.write_experiment("grid: {opt: [a, b, c], x: {range: [0, 6, 1]}, seed: [1, 2]}")
    project.run_snakesweep("worker", "e", expected_exit_code=1)
    assert set(project.read_table().status) == {"done", "failed"}


def test_circuit_breaker_opens_in_partition_with_one_value(project):
    project.write_file("train.py", "def train(config): return config.lrr")
    project.write_experiment("grid: {lr: {range: [0, 50, 1]}, seed: [1, 2]}")
    output = project.run_snakesweep(
        "worker", "e", "--total_splits=2", "--curr_split=0", expected_exit_code=1
    )
    assert "8 failed, 92 pending" in output
    assert "stopped early" in output


def test_standby_that_resumes_a_trial_is_replaced(project):
    project.write_file("train.py", STALLING_TASK)
    project.write_experiment("grid: {x: [1]}")
    project.start_program("snakesweep", "worker", "e")
    first = stalled_worker(project)
    project.start_program("snakesweep", "worker", "e")
    wait_until(lambda: [*project.root.glob("results/e/claims/standby-*")])
    (project.root / "stalled").unlink()
    os.kill(first, signal.SIGKILL)
    second = stalled_worker(project)
    last = project.start_program("snakesweep", "worker", "e")
    wait_until(
        lambda: [
            path
            for path in project.root.glob("results/e/claims/standby-*")
            if path.read_text().endswith(f" {last.pid}")
        ]
    )
    os.kill(second, signal.SIGKILL)
    assert "1 done" in project.wait_for_exit(last)
