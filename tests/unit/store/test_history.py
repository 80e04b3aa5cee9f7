"""Curves of trials with several attempts, and the warnings for ambiguous steps."""

import json
from contextlib import closing

import pytest

from snakesweep.store.history import Ambiguity
from snakesweep.store.metrics_file import MetricsWriter
from snakesweep.store.trial_directory import TrialDirectory


def write_attempts(path, script):
    """Write the metrics files of `script`, in which `|` separates attempts.

    `3=7` logs y=7 at step 3, `3` logs y=3, and `z3` logs z=3. `save` and `load` use a position, as
    `Trial` does. `file` saves to `trial.dir`, as a command does.
    """
    directory, position = TrialDirectory(path), None
    attempts = script.split("|")
    for attempt, actions in enumerate(attempts, start=1):
        with closing(MetricsWriter(directory.get_metrics_file(attempt), attempt)) as writer:
            for action in actions.split():
                if action == "save":
                    position = writer.position
                elif action == "load":
                    writer.record_resume(position)
                elif action == "file":
                    (directory.create_user_directory() / "state").touch()
                else:
                    step, _, value = action.removeprefix("z").partition("=")
                    name = "z" if action.startswith("z") else "y"
                    writer.write_entry({"step": int(step), name: int(value or step)})
    return directory, len(attempts)


def format_curves(curves):
    """Return `curves` in the notation of `write_attempts`."""
    return " ".join(
        f"{name.strip('y')}{step}" + (f"={value}" if value != step else "")
        for name in sorted(curves)
        for step, value in curves[name]
    )


@pytest.mark.parametrize(
    ("script", "expected_curves", "expected_ambiguity"),
    [
        ("0 1 2 save 3=9 | 0 load 3 4", "0 1 2 3 4", None),
        ("0 1 2 save 3=9 | 0=7 load 3 4", "0 1 2 3 4", None),
        ("0 1 2 save 3=9 | load 0 3 4", "0 1 2 3 4", None),
        ("0 1 2 save | load 0", "0 1 2", None),
        ("0 1 2 save | 0 | 0 load 3 save 4=9 | 0 load | 0 load 4", "0 1 2 3 4", None),
        ("1 save 2=9 | load save | load 2", "1 2", None),
        ("1 save z2 2=9 3=9 z3 | load 2", "1 2", None),
        ("save 1 save 2 | load save 3", "1 2 3", None),
        ("save 1 save 2 3=9 z3 | load 3", "1 2 3", None),
        ("save 1 save 2 | load save 3 | load save 4", "1 2 3 4", None),
        ("0 1 save 2=9 3=9 | load 0 save | load 0 2", "0 1 2", None),
        ("save 1 save 2 | load", "1 2", None),
        ("1 z100 save 2 z200 z201=9 | load z201 3", "1 2 3 z100 z200 z201", None),
        ("1 2 save | load 1 2 3", "1 2 3", None),
        ("0 1 2 save | load 0=7 3", "0 1 2 3", Ambiguity.REPEATED_BASELINE),
        ("1 2 3 save | load 1=4 2=5", "1=4 2=5", Ambiguity.REPEATED_STEP),
        ("1 save 2 3 | load 4", "1 4", Ambiguity.SKIPPED_STEPS),
        ("1 2 3 1=7 2=8", "1=7 2=8", Ambiguity.REPEATED_STEP),
        ("1 1=7", "1=7", Ambiguity.REPEATED_STEP),
        ("1 1 2", "1 2", None),
        ("0 1 2 file 3=9 z3 4=9 | 0 3", "0 1 2 3", None),
        ("0 1 2 file | 0 | 0 3", "0 1 2 3", None),
        ("0 z0 1 2 file 3=9 z3=9 | 0 z0 3 z3", "0 1 2 3 z0 z3", None),
        ("1 2 file 3=9 | 3 z0", "1 2 3 z0", None),
        ("1=9 z1 2=9 3=9 | 1 2", "1 2", None),
        ("1 2 3 file | 1=4 2=5", "1=4 2=5", Ambiguity.RESTARTED_STEPS),
        ("0 1 2 | 0 3", "0 3", Ambiguity.RESTARTED_STEPS),
    ],
)
def test_read_metrics_after_attempts_joins_curves_and_names_ambiguity(
    tmp_path, script, expected_curves, expected_ambiguity
):
    directory, attempt_count = write_attempts(tmp_path, script)
    metrics = directory.read_metrics(attempt_count)
    assert format_curves(metrics.curves) == expected_curves
    assert metrics.describe_ambiguities() == (expected_ambiguity and f"`y` {expected_ambiguity}")

    live_metrics = directory.read_metrics(attempt_count - 1)
    live_metrics.read_new_lines(directory.get_metrics_file(attempt_count))
    assert format_curves(live_metrics.curves) == expected_curves


@pytest.mark.parametrize("script", ["0 1 2 save | 0 load 3 4", "0 1 2 file | 0 3 4"])
def test_read_step_range_with_repeated_baseline_starts_at_resumed_step(tmp_path, script):
    directory, attempt_count = write_attempts(tmp_path, script)
    assert directory.read_step_range(attempt_count) == (3, 4)


def test_read_metrics_with_fractional_epoch_uses_it_as_step(tmp_path):
    directory = TrialDirectory(tmp_path)
    rows = [{"epoch": 0.5, "y": 3}, {"epoch": 1.0, "y": 2}, {"epoch": 1.0, "z": 1}]
    directory.get_metrics_file(1).write_text("\n".join(map(json.dumps, rows)))
    metrics = directory.read_metrics(1)
    assert (metrics.curves["y"], metrics.curves["z"]) == ([(0.5, 3), (1, 2)], [(1, 1)])
    assert metrics.describe_ambiguities() is None
