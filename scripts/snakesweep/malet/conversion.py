"""Matches finished rows of Malet logs to configs, and converts them to records."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

from snakesweep.exceptions import ConfigError
from snakesweep.malet.config import CONFIG_FILE, MaletFields
from snakesweep.malet.log import FieldValueIndex, LogRow, MaletLog, parse_metric
from snakesweep.model.experiment import Experiment, TrialSpec
from snakesweep.model.record import Record, TrialStatus
from snakesweep.store.metrics import Curves, split_returned_metrics
from snakesweep.values import Value, flatten_config, flatten_field, format_value, to_value_key

type ConfigKey = tuple[str, ...]  # a config's values as canonical JSON
DURATION_PATTERN = re.compile(r"(?:(\d{1,6}) days?,? )?(\d{1,6}):(\d\d?):(\d\d?(?:\.\d+)?)")


class RowMatcher:
    """Maps each config to its newest finished row. Ambiguous rows are skipped."""

    def __init__(self, configs: Iterable[MaletFields], logs: list[MaletLog]) -> None:
        self.configs = {
            tuple(to_value_key(config[name]) for name in sorted(config)): config
            for config in configs
        }
        self.rows: dict[ConfigKey, LogRow] = {}
        self.skipped_rows: dict[str, list[str]] = defaultdict(list)  # reason -> locations
        self._fields = {
            name: FieldValueIndex(
                {key[column]: config[name] for key, config in self.configs.items()}
            )
            for column, name in enumerate(sorted(next(iter(self.configs.values()))))
        }
        self._find_keys_by_cell = cache(
            lambda name, cell: self._fields[name].find_keys_by_cell(cell)
        )
        rows = [(row, log) for log in logs for row in log.rows]
        for row, log in sorted(
            rows, key=lambda pair: pair[0].run_metadata["datetime"], reverse=True
        ):
            reason = (
                row.unfinished_reason
                or self._find_field_mismatch(row, log)
                or self._assign_row(row, log)
            )
            if reason:
                self.skipped_rows[reason].append(row.location)

    def _find_field_mismatch(self, row: LogRow, log: MaletLog) -> str | None:
        """Return why the row's fields differ from the config's, or None.

        A field may move between the static fields and the grid, but may not be added or removed.
        """
        logged = [*log.static_fields, *row.fields]
        if missing := [name for name in self._fields if name not in logged]:
            return f"the log does not say which {', '.join(missing)} it ran with"
        if extra := [str(name) for name in logged if name not in self._fields]:
            return f"ran with {', '.join(extra)}, which {CONFIG_FILE} lacks"
        for name, value in log.static_fields.items():
            if name not in row.fields and not self._fields[name].find_keys_by_value(value):
                return f"ran with {name}={format_value(value)}, unlike {CONFIG_FILE}"
        return None

    def _assign_row(self, row: LogRow, log: MaletLog) -> str | None:
        """Assign `row` to its config. Return the reason if it is skipped."""
        candidates = [
            self._find_keys_by_cell(name, row.fields[name])
            if name in row.fields
            else values.find_keys_by_value(log.static_fields[name])
            for name, values in self._fields.items()
        ]
        keys = [key for key in itertools.product(*candidates) if key in self.configs]
        if len(keys) != 1:
            return "could belong to several configs" if keys else "not in the grid"
        newest = self.rows.setdefault(keys[0], row)
        if newest is row:
            return None
        if newest.metrics == row.metrics:
            return "repeated"
        return "repeated with other metrics, so the newest row was taken"


def convert_row(experiment: Experiment, trial: TrialSpec, row: LogRow) -> tuple[Record, Curves]:
    """Return the record and curves of a finished row."""
    last_values, curves = _parse_metrics(row)
    seconds = _parse_duration_s(row.run_metadata["duration"])
    record = replace(
        Record.create_pending(experiment, trial),
        status=TrialStatus.DONE,
        metrics=last_values,
        curve_names=list(curves),
        attempt_count=trial.previous_attempt_count + 1,
        started_at=_compute_start_time(row.run_metadata["datetime"], seconds),
        duration_s=seconds,
        worker="malet",
        git_commit=row.run_metadata["commit_hash"] or None,
    )
    return record, curves


def _parse_metrics(row: LogRow) -> tuple[dict[str, Value], Curves]:
    """Parse metrics like a function's return value, so that imported and new trials have the same
    steps.
    """
    returned_metrics = {name: parse_metric(cell) for name, cell in row.metrics.items() if cell}
    try:
        lists, scalars = split_returned_metrics(returned_metrics)
    except ValueError as error:
        raise ConfigError(f"{error}.", row.file, row.line) from None
    points: dict[str, dict[float, Value]] = defaultdict(dict)
    for metric, curve in lists.items():
        for step, item in curve:
            for name, leaf in flatten_field(metric, item):
                points[name][step] = leaf
    curves = {name: sorted(curve.items()) for name, curve in points.items()}
    return {name: curve[-1][1] for name, curve in curves.items()} | flatten_config(scalars), curves


def _parse_duration_s(duration: str) -> float:
    """Return `duration` in seconds, or NaN if it is unreadable."""
    if not (parts := DURATION_PATTERN.fullmatch(duration.strip())):
        return math.nan
    days, hours, minutes, seconds = map(float, parts.groups("0"))
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds).total_seconds()


def _compute_start_time(last_update: str, seconds: float) -> str | None:
    """Return the start time in UTC, or None if `last_update` is unreadable or `seconds` is NaN.

    Malet logs the end time, which is assumed to be in this machine's time zone.
    """
    with suppress(ValueError, OverflowError):
        end = datetime.fromisoformat(last_update).astimezone(UTC)
        return (end - timedelta(seconds=seconds)).isoformat(timespec="milliseconds")
    return None
