"""Joins the entries of a trial's attempts into those of an uninterrupted trial.

A resumed attempt repeats the work after its checkpoint, so the earlier entries of that work are
dropped. A checkpoint's position says where that work starts. Without one, only the steps do.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import chain, takewhile
from typing import NamedTuple, TypeAlias

from snakesweep.store.metrics_file import Entry, MetricsFile, ResumeMarker
from snakesweep.store.spool import Spool, SpooledList
from snakesweep.values import Value

Entries: TypeAlias = SpooledList[Entry]
Point: TypeAlias = tuple[str, float, Value]  # metric, step, value


class Ambiguity(StrEnum):
    """Why a logged point may belong in a curve, but is not in it. Each value follows the metric."""

    REPEATED_STEP = "was logged again at an earlier or equal step, which replaced its points"
    REPEATED_BASELINE = "was logged again at its first step after a resume, with another value"
    RESTARTED_STEPS = "restarted from its first step in a later attempt, with other values"
    SKIPPED_STEPS = "was logged after the checkpoint, at steps that the resumed attempt skipped"
    MISSING_STEPS = "has no `step` or `epoch`, so its values cannot be numbered after a resume"


class _CurveOutline(NamedTuple):
    """Three steps of a metric. `second_step` is infinite if it has only one step."""

    first_step: float
    second_step: float
    last_step: float


_OutlinePair: TypeAlias = tuple[str, _CurveOutline, _CurveOutline]


class History:
    """Reads the entries that count, and collects the dropped points that might have counted."""

    def __init__(self, files: Sequence[MetricsFile], has_saved: Callable[[], bool]) -> None:
        """`files` has the file of each attempt, from the first on.

        `has_saved` returns whether the trial has any file that an attempt could resume from.
        """
        self._files = files
        self._has_saved = has_saved
        self._unresolved_index: int | None = None  # of unsaved entries that no attempt has passed
        self.spool = spool = Spool()
        self.ambiguous_points: dict[Ambiguity, SpooledList[Point]] = defaultdict(
            lambda: SpooledList(spool)
        )

    def read_entries(self) -> Iterable[Entry]:
        attempts = _list_resumed_attempts(self._files)
        if len(attempts) == 1:
            return attempts[0][0].read_entries()
        entries: Entries = SpooledList(self.spool)
        for file, marker in attempts:
            new = SpooledList(self.spool, file.read_entries())
            if marker:
                self._join_at_checkpoint(entries, new, marker, is_last=file is self._files[-1])
            elif entries:
                self._join_by_steps(entries, new)
            else:
                entries = new
        return entries

    def _join_at_checkpoint(
        self, entries: Entries, new: Entries, marker: ResumeMarker, is_last: bool
    ) -> None:
        """Replace the end of `entries`, which the checkpoint of `marker` lacks, with `new`."""
        checkpoint_index = bisect_left(entries, marker.position[:2], key=lambda entry: entry[:2])
        if self._unresolved_index is not None:
            checkpoint_index = min(checkpoint_index, self._unresolved_index)
        unsaved = entries.split_off(checkpoint_index)
        new = self._remove_points(new, _find_repeats_before_load(entries, new, marker.offset))
        # Steps that start again and do not jump past the checkpoint are a new fold, not a baseline.
        baselines = {
            (name, before.first_step)
            for name, before, after in _pair_outlines(entries, new)
            if after.first_step == before.first_step and after.second_step > before.last_step
        }
        new = self._remove_baselines(new, baselines)
        # Only an attempt that logs a new step shows which of the unsaved entries are repeated.
        if not (is_last or any(iterate_points(new))):
            self._unresolved_index = checkpoint_index
            entries.extend(chain(unsaved, new))
            return
        self._unresolved_index = None
        unsaved.split_off(_find_repeated_work(unsaved, new))
        # A function that saves before it logs has one step after the checkpoint, and skips it.
        if any(outline.second_step < math.inf for outline in _outline_curves(unsaved).values()):
            self.ambiguous_points[Ambiguity.SKIPPED_STEPS].extend(iterate_points(unsaved))
        else:
            entries.extend(unsaved)
        entries.extend(new)

    def _join_by_steps(self, entries: Entries, new: Entries) -> None:
        """Join an attempt that may have resumed or restarted. Only a resume skips a step."""
        self._unresolved_index = None
        outlines = _pair_outlines(entries, new)
        baselines = {
            (name, before.first_step)
            for name, before, after in outlines
            if after.first_step == before.first_step
        }
        has_restarted = _has_restarted(outlines)
        if baselines and not has_restarted and self._has_saved():
            new = self._remove_baselines(new, baselines)
        replaced = entries.split_off(_find_repeated_work(entries, new))
        # A trial that skipped no step and saved nothing has certainly restarted.
        if not any(iterate_points(entries)) and (not has_restarted or self._has_saved()):
            self.ambiguous_points[Ambiguity.RESTARTED_STEPS].extend(iterate_points(replaced))
        entries.extend(new)

    def _remove_baselines(self, entries: Entries, keys: set[tuple[str, float]]) -> Entries:
        """Remove the points of `keys`, which a resumed attempt may get from trained weights."""
        if keys:
            points = (point for point in iterate_points(entries) if point[:2] in keys)
            self.ambiguous_points[Ambiguity.REPEATED_BASELINE].extend(points)
        return self._remove_points(entries, keys)

    def _remove_points(self, entries: Entries, keys: set[tuple[str, float]]) -> Entries:
        return SpooledList(self.spool, _skip_first_points(entries, keys)) if keys else entries


def _list_resumed_attempts(
    files: Sequence[MetricsFile],
) -> list[tuple[MetricsFile, ResumeMarker | None]]:
    """List the last attempt and those that it continues, in order, each with its resume marker."""
    attempts = []
    attempt = len(files)
    while attempt:
        file = files[attempt - 1]
        marker = file.find_resume_marker()
        attempts.append((file, marker))
        attempt = marker.position.attempt if marker else attempt - 1
    return attempts[::-1]


def iterate_points(entries: Iterable[Entry]) -> Iterator[Point]:
    """Yield the values of `entries` that have a step."""
    for entry in entries:
        if entry.step is not None:
            for name, value in entry.metrics.items():
                yield name, entry.step, value


def _outline_curves(entries: Entries) -> dict[str, _CurveOutline]:
    first_steps: dict[str, float] = {}
    second_steps: dict[str, float] = {}
    last_steps: dict[str, float] = {}
    for name, step, _ in iterate_points(entries):
        if step != first_steps.setdefault(name, step):
            second_steps.setdefault(name, step)
        last_steps[name] = step
    return {
        name: _CurveOutline(first_step, second_steps.get(name, math.inf), last_steps[name])
        for name, first_step in first_steps.items()
    }


def _pair_outlines(earlier: Entries, new: Entries) -> list[_OutlinePair]:
    """List each metric that is in both `earlier` and `new`, with its outline in each."""
    before, after = _outline_curves(earlier), _outline_curves(new)
    return [(name, before[name], after[name]) for name in after if name in before]


def _has_restarted(outlines: list[_OutlinePair]) -> bool:
    """Return whether the new attempt repeats the first two steps, and skips none of any metric."""
    if any(after.first_step > before.first_step for _, before, after in outlines):
        return False
    second_steps = [
        (before.second_step, after.second_step)
        for _, before, after in outlines
        if before.second_step < math.inf
    ]
    if any(before < after < math.inf for before, after in second_steps):
        return False
    return not second_steps or any(after <= before for before, after in second_steps)


def _find_repeats_before_load(
    saved: Entries, new: Entries, load_offset: int
) -> set[tuple[str, float]]:
    """Return each (metric, step) of `saved` that was logged again before `load`."""
    before_load = takewhile(lambda entry: entry.offset < load_offset, new)
    keys = {point[:2] for point in iterate_points(before_load)}
    return keys and keys.intersection(point[:2] for point in iterate_points(saved))


def _skip_first_points(entries: Entries, keys: set[tuple[str, float]]) -> Iterator[Entry]:
    """Yield `entries` without the first point of each (metric, step) in `keys`."""
    remaining_keys: set[tuple[str, float | None]] = set(keys)
    for entry in entries:
        if remaining_keys:
            metrics = {
                name: value
                for name, value in entry.metrics.items()
                if (name, entry.step) not in remaining_keys
            }
            remaining_keys -= {(name, entry.step) for name in entry.metrics}
            entry = entry._replace(metrics=metrics)
        if entry.metrics:
            yield entry


def _find_repeated_work(earlier: Entries, new: Entries) -> int:
    """Return the index from which the entries of `earlier` are of work that `new` repeats.

    Steps are compared only within a metric, since one may count epochs and another batches. A
    metric that `new` lacks follows the entries around it.
    """
    first_steps = {name: outline.first_step for name, outline in _outline_curves(new).items()}
    start_index = len(earlier)
    start_step = next(iter(first_steps.values()), None)
    for index in reversed(range(len(earlier))):
        _, _, step, metrics = earlier[index]
        if step is None:
            continue
        resumed_steps = [first_steps[name] for name in metrics if name in first_steps]
        if resumed_steps and step < max(resumed_steps):
            break
        if resumed_steps or (step == start_step and index == start_index - 1):
            start_index, start_step = index, step
    return start_index
