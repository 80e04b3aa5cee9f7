"""The `Tracker` protocol, the run that it receives, and conversion to integer steps."""

import math
from typing import NamedTuple, Protocol

from snakesweep.store.metrics import Curves
from snakesweep.values import Config, Value, to_canonical_json

STEP_SCALE_FACTORS = (1000, 10**6, 10**9)
MAX_STEP = 2**62
MAX_INTEGER_VALUE = 10**308


class TrackerRun(NamedTuple):
    """The data that is exported for one trial."""

    id: str  # 32 hex digits, the same at every export of this result
    name: str
    group: str
    config: Config
    curves: Curves
    last_values: Config
    provenance: Config


class Tracker(Protocol):
    """An experiment tracker to which `snakesweep export` sends finished trials.

    The module `snakesweep.trackers.<name>` implements it as `Client`, which is constructed with
    `(project, team, is_offline, directory)`.

    `is_offline` is true if runs are written to `directory` instead of a server. `destination`
    identifies the server, team and project: exported runs are recorded per destination, so that
    none is sent twice.
    """

    is_offline: bool
    destination: list[str | None]

    def send_run(self, run: TrackerRun) -> None:
        """Send `run`, or raise `SnakesweepError`. An online retry resumes the same `run.id`."""


def convert_to_integer_steps(curves: Curves, last_values: Config | None = None) -> Curves:
    """Return the numeric curves with integer steps, as TensorBoard and Comet require.

    Fractional steps are scaled by 1000 or more, and the curve's name states the factor. An entry
    of `last_values` that does not end a curve of its name becomes one point at the last step.
    """
    series: Curves = {}
    for name, points in curves.items():
        numbers = [point for point in points if _is_loggable_number(point[1])]
        factor = _choose_step_factor([step for step, _ in numbers])
        scaled = {round(s * factor): value for s, value in numbers if abs(s) < MAX_STEP / factor}
        if scaled:
            series[name if factor == 1 else f"{name} (step x {factor})"] = list(scaled.items())
    last_steps = (points[-1][0] for points in curves.values() if abs(points[-1][0]) < MAX_STEP)
    last_step = math.ceil(max(last_steps, default=0))
    for name, value in (last_values or {}).items():
        if not _is_loggable_number(value):
            continue
        if name not in series:
            series[name] = [(last_step, value)]
        elif to_canonical_json(value) != to_canonical_json(series[name][-1][1]):
            series[f"{name} (final)"] = [(last_step, value)]
    return series


def _is_loggable_number(value: Value) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < MAX_INTEGER_VALUE)


def _choose_step_factor(steps: list[float]) -> int:
    if not any(step % 1 for step in steps):
        return 1
    distinct_factors = (
        f for f in STEP_SCALE_FACTORS if len({round(step * f) for step in steps}) == len(steps)
    )
    return next(distinct_factors, STEP_SCALE_FACTORS[-1])
