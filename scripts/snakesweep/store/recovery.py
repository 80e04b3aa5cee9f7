"""Finds the damaged files of a trial, and moves its state away so that it is trained again.

A resume from the intact files would give a result that lacks the content of the damaged ones.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from snakesweep.filesystem import atomic_write
from snakesweep.store.checkpoints import is_checkpoint_complete, read_metrics_position
from snakesweep.store.metrics_file import MetricsFile, MetricsPosition
from snakesweep.store.trial_directory import TrialDirectory

DAMAGED_DIRECTORY_NAME = "damaged"
# In the order in which they are moved. An interrupted move is detected as damage, and repeated.
STATE_FILE_PATTERNS = ("files", "checkpoint*", "metrics.*", "result.jsonl")
END_POSITION_SUFFIX = ".end"


def write_end_position(directory: TrialDirectory, attempt: int) -> None:
    """Store where the metrics of an unfinished command end, since it has no checkpoint to do so."""
    file = _get_metrics_file(directory, attempt)
    position = file.compute_position()
    if position.size:
        with suppress(OSError), atomic_write(file.path.with_suffix(END_POSITION_SUFFIX)) as output:
            output.write(json.dumps(position).encode())


def recover_trial(directory: TrialDirectory, has_record: bool) -> list[str]:
    """Move the trial's state to a new directory under `damaged/` if any file is damaged.

    Return the new paths of the damaged files, relative to `directory`. Without `has_record`, the
    attempt count is unknown, so existing metrics files cannot be continued.
    """
    names = os.listdir(directory.path)
    if not names:
        return []
    damaged_paths = _find_damaged_files(directory, names)
    if not damaged_paths and not has_record and any(name.startswith("metrics.") for name in names):
        damaged_paths = [directory.attempt_file]
    # A worker whose lease expired may have committed meanwhile, and deleted its metrics files.
    if not damaged_paths or directory.read_result():
        return []
    destination = Path(DAMAGED_DIRECTORY_NAME, f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}")
    (directory.path / destination).mkdir(parents=True)
    for pattern in [*STATE_FILE_PATTERNS, directory.attempt_file.name]:
        for path in list(directory.path.glob(pattern)):
            path.rename(directory.path / destination / path.name)
    return [str(destination / path.relative_to(directory.path)) for path in damaged_paths]


def _find_damaged_files(directory: TrialDirectory, names: list[str]) -> list[Path]:
    if directory.result_file.name in names:  # a trial with an intact result gets no attempt
        return [directory.result_file]
    checkpoints = directory.checkpoints.list_files()
    damaged_paths = [path for path in checkpoints if not is_checkpoint_complete(path)]
    positions = {*filter(None, map(read_metrics_position, checkpoints))}
    positions.update(_read_end_positions(directory))
    for position in positions:
        damaged_paths += _find_damaged_metrics_files(directory, position)
    return sorted(set(damaged_paths))


def _read_end_positions(directory: TrialDirectory) -> Iterator[MetricsPosition]:
    for path in directory.path.glob(f"metrics.*{END_POSITION_SUFFIX}"):
        with suppress(TypeError, ValueError):  # the file is only a check, and has no results
            yield MetricsPosition(*json.loads(path.read_bytes()))


def _find_damaged_metrics_files(
    directory: TrialDirectory, position: MetricsPosition | None
) -> Iterator[Path]:
    """Check the file of `position`, and those of the attempts that it resumed from."""
    while position:
        file = _get_metrics_file(directory, position.attempt)
        if file.compute_position(position.size) != position:
            yield file.path
        marker = file.find_resume_marker()
        position = marker.position if marker else None


def _get_metrics_file(directory: TrialDirectory, attempt: int) -> MetricsFile:
    return MetricsFile(directory.get_metrics_file(attempt), attempt)
