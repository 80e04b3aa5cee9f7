"""Detects source files that were edited after the experiment was planned."""

import os
from pathlib import Path

from snakesweep.exceptions import SnakesweepError
from snakesweep.model.experiment import Experiment
from snakesweep.tasks.registry import BUILTIN_TASKS
from snakesweep.versioning.fingerprint import hash_file


def find_incompatible_files(experiment: Experiment) -> list[str]:
    """Return the files of which a trial would run a version other than the planned one.

    A function's Python sources run from a snapshot. Commands and other files cannot.
    """
    task, code = experiment.task, experiment.code
    if task.kind == "builtin":
        return [task.name] if BUILTIN_TASKS[task.name].code_version != code.fingerprint else []
    snapshot_sources = code.sources if task.kind == "function" else {}
    incompatible_files = []
    for path, digest in code.digests.items():
        if path in snapshot_sources:
            is_compatible = os.path.exists(path)
        else:
            is_compatible = _read_digest(path) == digest
        if not is_compatible:
            incompatible_files.append(path)
    return incompatible_files


def find_edited_files(experiment: Experiment) -> list[str]:
    """Return all edited files, including those that trials run from a snapshot."""
    digests = experiment.code.digests
    return [path for path, digest in digests.items() if _read_digest(path) != digest]


def _read_digest(path: str) -> str | None:
    """Return the current digest of `path`, or None if it cannot be read or parsed."""
    try:
        return hash_file(path, Path(path).read_bytes())
    except (OSError, SnakesweepError):
        return None
