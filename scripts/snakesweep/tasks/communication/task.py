"""Runs one communication test, logs each measurement, and fails it if any is unacceptable."""

from collections.abc import Mapping
from typing import Any

from snakesweep.exceptions import TrialError
from snakesweep.tasks.communication.collectives import CollectiveFactory
from snakesweep.tasks.communication.measurement import CollectiveTimer, measure_pairs, measure_sizes
from snakesweep.tasks.communication.recipe import CommunicationRecipe
from snakesweep.tasks.trial import TrialProtocol
from snakesweep.values import Config


def train(config: Mapping[str, Any], trial: TrialProtocol) -> dict[str, float]:
    """Log each measurement. Return the bandwidth of the largest size, or of the slowest link."""
    recipe = CommunicationRecipe(**config)
    trial.load()  # there is no checkpoint, so this discards an earlier attempt's measurements
    collectives = CollectiveFactory(trial.group, recipe.dtype, trial.device)
    is_pairwise = recipe.collective == "pairwise"
    measure = measure_pairs if is_pairwise else measure_sizes
    rows: list[Config] = []
    for row in measure(recipe, collectives, CollectiveTimer(trial.group, trial.device)):
        trial.log(len(rows), **row)
        rows.append(row)
    # Not the peak, since a throttled link lets a burst of small messages through.
    reported_row = min(rows, key=lambda row: row["busbw_GBps"]) if is_pairwise else rows[-1]
    if trial.group.rank == 0:  # a failure on another rank could truncate rank 0's log
        _validate_measurements(recipe, rows, reported_row)
    return {"bandwidth_GBps": reported_row["busbw_GBps"]}


def _validate_measurements(
    recipe: CommunicationRecipe, rows: list[Config], reported_row: Config
) -> None:
    for row in rows:
        if row["wrong"]:
            location = _describe_measurement(row)
            raise TrialError(f"{row['wrong']:,} values arrived wrong {location}.")
    if reported_row["busbw_GBps"] < recipe.min_bandwidth:
        raise TrialError(
            f"bandwidth is {reported_row['busbw_GBps']:.3g} GB/s "
            f"{_describe_measurement(reported_row)}, "
            f"below min_bandwidth={recipe.min_bandwidth:g}."
        )


def _describe_measurement(row: Config) -> str:
    if "from_host" not in row:
        return f"at {row['bytes']:,} bytes"
    return "from {from_host} (rank {from_rank}) to {to_host} (rank {to_rank})".format(**row)
