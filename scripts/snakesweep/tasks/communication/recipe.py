"""The fields of a communication test. Planning imports this, so it imports no torch."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from snakesweep.distributed.backend_names import Backend
from snakesweep.tasks.recipe import Bounds, Device, NonNegativeFloat, Precision, Seed


def parse_bytes(size: int | str) -> int:
    """Parse a size such as 8, 64K or 128M. Units are binary, as in nccl-tests."""
    match = re.fullmatch(r"(\d+) ?(?:([kmg])i?)?b?", str(size).strip().lower())
    if not match or not int(match[1]):
        raise ValueError(f"{size!r} is not a size in bytes. Write it like 8, 64K or 128M.")
    return int(match[1]) << {None: 0, "k": 10, "m": 20, "g": 30}[match[2]]


@dataclass(frozen=True)
class CommunicationRecipe:
    """The config of a communication test. Field names are the keys in `grid.yaml`."""

    backend: Backend = "gloo"
    ranks: int = 2
    nodes: int = 1
    collective: Literal[
        "all_reduce",
        "all_gather",
        "reduce_scatter",
        "broadcast",
        "all_to_all",
        "send_recv",
        "pairwise",
    ] = "all_reduce"
    dtype: Precision = "fp32"
    device: Device = "cpu"
    min_size: int | str = 8
    max_size: int | str = "128M"
    size_factor: Annotated[int, Bounds(ge=2)] = 2
    iterations: Annotated[int, Bounds(ge=1, le=10**6)] | None = None
    warmup: Annotated[int, Bounds(ge=0, le=10**6)] = 5
    min_bandwidth: NonNegativeFloat = 0.0
    seed: Seed = 0
