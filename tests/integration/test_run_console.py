"""What a run shows, and experiment names as targets."""

import fcntl
import io
import logging
import os
import pty
import re
import struct
import subprocess
import termios
import threading
from contextlib import suppress
from copy import deepcopy
from types import SimpleNamespace

import pytest

from helpers.project import REPOSITORY, wait_until
from helpers.terminal import JOB_BLOCK_PATTERN, emulate_screen, list_previews, write_experiments
from snakesweep.analysis.progress import ProgressReader, compute_progress
from snakesweep.analysis.reconciliation import read_state
from snakesweep.cli.init import init_project
from snakesweep.store.trial_directory import TrialDirectory
from snakesweep.workflow.progress_display import ProgressDisplay
from snakesweep.workflow.steps import Step

RULES = SimpleNamespace(get_step=Step, is_user_rule=lambda rule: False)
OBJECTIVE = "objective: {metric: score, mode: max}"
# Fails at x == 0, and blocks at x == 3 until the file `release` exists.
BLOCKING_TASK = """
    import os, time
    def train(config):
        assert config.x, "x is zero"
        while config.x == 3 and not os.path.exists("release"):
            time.sleep(0.05)
        return {"score": config.x}
"""
BLOCKED_ROW_PATTERN = r"e  █+x+░+  2/4  1 running  1 failed  \d+:\d\d left  best score 2\n"
IMPORTING_SNAKEFILE = """
    from snakesweep.bundle import SNAKEFILE

    module sweep:
        snakefile: SNAKEFILE

    use rule * from sweep as sweep_*

    rule first:
        input: "results/second/log.tsv"
        output: "first.txt"
        shell: "echo user output; sleep 1; echo more user output; touch {output}"
"""


class TerminalRun:
    """Runs `snakemake` with a pseudo-terminal as its controlling terminal."""

    def __init__(self, project, *arguments):
        self.master_fd, slave_fd = pty.openpty()
        fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 100, 0, 0))
        self.initial_modes = termios.tcgetattr(self.master_fd)
        has_snakefile = (project.root / "Snakefile").exists()
        snakefile = [] if has_snakefile else ["-s", REPOSITORY / "Snakefile"]
        command = [project.bin_directory / "snakemake", *snakefile, "--cores", "2", *arguments]
        self.process = subprocess.Popen(
            ["env", "--default-signal=INT", "TERM=xterm", "setsid", "--ctty", *command],
            stdin=slave_fd,
            stdout=slave_fd,
            stderr=slave_fd,
        )
        os.close(slave_fd)
        project.processes.append(self.process)
        self.output = b""
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def _read_output(self):
        with suppress(OSError):  # EIO, once every process has closed the terminal
            while chunk := os.read(self.master_fd, 65536):
                self.output += chunk

    def get_screen(self):
        return emulate_screen(self.output.decode(errors="replace"))

    def wait_for_exit(self, expected_exit_code):
        exit_code = self.process.wait(180)
        self._reader.join(30)
        assert termios.tcgetattr(self.master_fd) == self.initial_modes
        os.close(self.master_fd)
        assert exit_code == expected_exit_code, self.get_screen()
        return self.get_screen()


def write_blocking_experiment(project):
    project.write_file("train.py", BLOCKING_TASK)
    project.write_experiment(f"grid: {{x: [0, 1, 2, 3]}}\nsplit: {{workers: 1}}\n{OBJECTIVE}")


def test_terminal_shows_bars_between_preview_and_summary(project):
    write_blocking_experiment(project)
    run = TerminalRun(project)
    wait_until(lambda: re.search(BLOCKED_ROW_PATTERN, run.get_screen()))
    assert run.get_screen().count("/4") == 1
    project.write_file("release", "")
    screen = run.wait_for_exit(1)
    assert screen.index("e: 4 trials") < screen.index("e: 3 done, 1 failed")
    assert not re.search("█|░|Elapsed", screen)
    assert not JOB_BLOCK_PATTERN.search(screen)


def test_ctrl_c_restores_the_terminal(project):
    write_blocking_experiment(project)
    run = TerminalRun(project)
    wait_until(lambda: re.search(BLOCKED_ROW_PATTERN, run.get_screen()))
    os.write(run.master_fd, b"\x03")
    screen = run.wait_for_exit(1)
    assert "The same command resumes it" in screen
    assert not re.search("█|░|Elapsed|Traceback|Error in rule|RuleException", screen)
    assert b"\x1b[?25l" not in run.output  # hides the cursor


def test_job_error_appears_above_the_bars(project):
    project.write_file("train.py", BLOCKING_TASK)
    project.write_file("bad.txt", "1 1:1\nlabel,feature\n")
    project.write_file(
        "config/grid.yaml",
        """
        experiments:
          bad: {task: logreg, fixed: {data: bad.txt}}
          e: {task: train.py:train, fixed: {x: 3}}
        """,
    )
    run = TerminalRun(project)
    pattern = r"\nError in rule prepare_data:\n.*\ne +░+  0/1  1 running\n"
    wait_until(lambda: re.search(pattern, run.get_screen(), re.DOTALL))
    project.write_file("release", "")
    screen = run.wait_for_exit(1)
    assert "bad.txt:2: expected" in screen
    assert "░" not in screen


def test_user_rule_keeps_its_output_and_its_name(project):
    project.write_file("Snakefile", IMPORTING_SNAKEFILE)
    write_experiments(project, "first", "second")
    screen = TerminalRun(project, "first").wait_for_exit(0)
    assert "'first' is both a rule and an experiment" in screen
    assert list_previews(screen) == ["second"]
    assert "localrule first:" in screen
    assert "\nuser output\nmore user output\n" in screen
    assert "train second" not in screen
    assert "Did you mean 'first'?" in project.run_snakemake("frist", expected_exit_code=1)
    assert list_previews(project.run_snakemake("first.txt", "second", "--dry-run")) == ["second"]


def test_pipe_gets_plain_lines_and_log_file_gets_job_blocks(project):
    write_blocking_experiment(project)
    controller = project.start_snakemake()
    pattern = r"\[\d:\d\d\] e: 2/4 finished, 1 running, 1 failed, \d+:\d\d left, best score 2\n"
    wait_until(lambda: re.search(pattern, controller.log.read_text()))
    project.write_file("release", "")
    output = project.wait_for_exit(controller, expected_exit_code=1)
    assert "\x1b" not in output
    assert not JOB_BLOCK_PATTERN.search(output)
    assert ": train e: " in project.read_snakemake_log()


def test_data_preparation_is_announced(project):
    project.write_experiment("fixed: {data: breast_cancer, epochs: 1}", "task: logreg")
    assert "Preparing dataset breast_cancer..." in project.run_snakemake("results/e/log.tsv")


@pytest.mark.parametrize("option", ["--verbose", "--no-hooks"])
def test_option_keeps_job_blocks(project, option):
    project.write_experiment()
    assert ": train e: " in project.run_snakemake("results/e/log.tsv", option)


def test_quiet_terminal_has_no_bars(project):
    project.write_experiment()
    run = TerminalRun(project, "e", "--quiet")
    assert "e: 1 done" in run.wait_for_exit(0)
    assert not re.search(b"Elapsed|Workflow ID", run.output)


def test_dry_run_shows_only_the_preview(project):
    project.write_experiment()
    lines = project.run_snakemake("--dry-run").strip().splitlines()
    assert [line for line in lines if line and not line.startswith(("Using ", "  "))] == [
        "e: 1 trial, 1 to run in 1 job"
    ]


def test_names_run_through_to_the_report_in_a_new_project(project):
    init_project(project.root, "pytorch", site=None)
    write_experiments(project, "train", "config", "lr-0.1", "other")
    with open("config/grid.yaml", "a") as grid:
        grid.write("\n  unplanned: {task: missing.py:train}")
    output = project.run_snakemake("train", "config", "lr-0.1")
    assert "Report: results/report.html" in output
    markers = project.root.glob("results/*/plots/.drawn")
    assert sorted(path.parts[-3] for path in markers) == ["config", "lr-0.1", "train"]
    assert "Nothing to be done" in project.run_snakemake("train")


@pytest.mark.parametrize(
    ("arguments", "expected_names"),
    [
        (["all"], ["all"]),
        (["merge", "results/e/log.tsv"], ["merge", "e"]),
        (["merge", "--config", "only=e"], ["merge"]),
    ],
)
def test_targets_select_experiments(project, arguments, expected_names):
    write_experiments(project, "all", "merge", "e")
    assert list_previews(project.run_snakemake("--dry-run", *arguments)) == expected_names


def test_mistyped_name_gets_a_suggestion(project):
    write_experiments(project, "digits-mlp")
    output = project.run_snakemake("digits_mlp", expected_exit_code=1)
    assert "Error: unknown experiment 'digits_mlp'. Did you mean 'digits-mlp'?" in output
    assert "Exception" not in output


def test_reader_reads_finished_trials_once(project, monkeypatch):
    project.write_file("train.py", "def train(config, trial):\n    trial.log(1, score=config.x)")
    project.write_experiment("grid: {x: [1, 2]}\nobjective: {metric: score, mode: max, step: best}")
    reader = ProgressReader(read_state(project.load_planner().experiment), threading.Event())
    assert reader.read_progress().finished_count == 0
    project.run_in_process()
    expected = compute_progress(read_state(project.load_planner().experiment))
    assert expected.best.mean == 2
    assert reader.read_progress() == expected
    monkeypatch.delattr(TrialDirectory, "read_record")
    monkeypatch.delattr(TrialDirectory, "read_curves")
    assert reader.read_progress() == expected


def test_reader_does_not_modify_the_experiment(project):
    confirmation = "confirm: {top: 1, seeds: [7, 8]}"
    project.write_experiment(f"grid: {{x: [1, 2], seed: 0}}\n{OBJECTIVE}\n{confirmation}")
    state = read_state(project.load_planner().experiment)
    expected_trials = deepcopy(state.experiment.trials)
    reader = ProgressReader(state, threading.Event())
    project.run_in_process()
    assert reader.read_progress().total == 4
    assert state.experiment.trials == expected_trials


def test_reader_counts_an_earlier_failure_as_pending_until_it_is_retried(project):
    project.write_file("train.py", BLOCKING_TASK)
    project.write_experiment("grid: {x: [0]}")
    project.run_in_process()
    stop_event = threading.Event()
    reader = ProgressReader(read_state(project.load_planner().experiment), stop_event)
    assert reader.read_progress().counts["pending"] == 1
    project.run_in_process()
    assert reader.read_progress().counts["failed"] == 1
    stop_event.set()
    assert reader.read_progress() is None


def test_display_error_is_a_warning(project, monkeypatch):
    project.write_experiment()
    monkeypatch.setattr("sys.stderr", stderr := io.StringIO())
    monkeypatch.setattr(ProgressReader, "read_progress", lambda self: 1 / 0)
    display = ProgressDisplay(RULES)
    display.enable(None, has_color=False)
    display.show_experiments([read_state(project.load_planner().experiment)])
    wait_until(lambda: "The run continues" in stderr.getvalue())
    assert "ZeroDivisionError" in stderr.getvalue()


def test_environment_build_and_download_are_reported(project, monkeypatch):
    project.write_experiment("fixed: {data: breast_cancer}", "task: logreg")
    experiment = project.load_planner().experiment
    monkeypatch.setattr("sys.stderr", stderr := io.StringIO())
    monkeypatch.setattr("snakesweep.workflow.progress_display.MIN_LINE_INTERVAL_S", 0)
    display = ProgressDisplay(RULES)
    display.enable(None, has_color=False)
    display.tracker.filter(logging.makeLogRecord({"msg": "Creating conda environment a.yaml..."}))
    wait_until(lambda: "] Creating conda environment a.yaml\n" in stderr.getvalue())

    display.show_experiments([read_state(experiment)])
    project.write_file(f"{experiment.data_directory}/downloads/archive.part", "x" * 2048)
    job = {"event": "job_info", "jobid": 1, "rule_name": "prepare_data", "local": True}
    job |= {"wildcards": {"dataset": "breast_cancer"}}
    display.tracker.filter(logging.makeLogRecord(job))
    pattern = r"\] Preparing dataset breast_cancer \(\d:\d\d, 2 KiB downloaded\)\n"
    assert wait_until(lambda: re.search(pattern, stderr.getvalue()))
    display.stop()


def test_stop_does_not_wait_for_a_read(project, monkeypatch):
    project.write_experiment()
    has_started, may_return = threading.Event(), threading.Event()
    results = []

    def block_read(self):
        has_started.set()
        results.append(may_return.wait(30))

    monkeypatch.setattr(ProgressReader, "read_progress", block_read)
    display = ProgressDisplay(RULES)
    display.enable(None, has_color=False)
    display.show_experiments([read_state(project.load_planner().experiment)])
    assert has_started.wait(30)
    display.stop()
    assert results == []
    may_return.set()
