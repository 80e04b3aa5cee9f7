"""Parsing of Slurm's reports of failed jobs and tasks."""

import pytest

from snakesweep.runtime.failures import FailureKind
from snakesweep.slurm.submission import parse_first_task_error
from snakesweep.workflow.snakemake_patches.executor_reports import parse_job_state


@pytest.mark.parametrize(
    ("state", "log", "expected"),
    [
        ("FAILED", "Detected 1 oom_kill event in StepId=7.0", "OUT_OF_MEMORY"),
        ("CANCELLED", "Detected 1 oom_kill event in StepId=7.0", "CANCELLED"),
        ("CANCELLED", "Exceeded job memory limit", "OUT_OF_MEMORY"),
    ],
)
def test_parse_job_state_with_memory_messages_distinguishes_cancellation(state, log, expected):
    assert parse_job_state(f"SLURM status is: '{state}'.\n{log}") == expected


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ("Killed", FailureKind.OUT_OF_MEMORY),
        ("Out Of Memory", FailureKind.OUT_OF_MEMORY),
        ("Exited with exit code 137", FailureKind.OUT_OF_MEMORY),
        ("Segmentation fault", FailureKind.OTHER),
    ],
)
def test_parse_first_task_error_with_two_reports_classifies_first(report, expected):
    output = f"srun: error: n1: task 1: {report}\nsrun: error: n2: task 0: Killed\n"
    assert parse_first_task_error(output).kind is expected
