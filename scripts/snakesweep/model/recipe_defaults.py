"""The parts of a built-in task's recipe that a plan carries as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from snakesweep.values import Config, Value

FAST_GPU_METRIC = "fast_gpu_used"  # reported by trials that end on a GPU

Preset = tuple[str, str, Config]  # a field, a value of it, and the defaults that this value sets


class StackingSpec(NamedTuple):
    """Which trials of a built-in task may be trained together in one process."""

    fields: tuple[str, ...]  # the fields in which the members of a stack may differ
    max_size: int
    requires_gpu: bool = False  # a stack is faster only on a GPU


@dataclass(frozen=True)
class RecipeDefaults:
    """The default of each field. A trial's id omits values that equal their default."""

    values: Config
    presets: list[Preset]
    float_fields: list[str]  # in these, 1 and 1.0 are the same value


def select_preset_values(presets: Iterable[Preset], config: Mapping[str, Value]) -> Config:
    """Return the defaults that the values in `config` set. A later preset takes precedence."""
    selected = (defaults for field, value, defaults in presets if config.get(field) == value)
    return {name: value for defaults in selected for name, value in defaults.items()}
