"""Validates the fields of built-in tasks and benchmarks, and locates their datasets."""

import dataclasses
from collections.abc import Collection
from functools import cache
from types import NoneType
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter

from snakesweep.exceptions import SnakesweepError, format_unknown_name
from snakesweep.model.dataset import Dataset
from snakesweep.model.experiment import Rule
from snakesweep.plan.combinations import is_gpu_required
from snakesweep.plan.grid import FieldAssignment, Grid
from snakesweep.plan.validation import validate_value
from snakesweep.tasks.communication.recipe import CommunicationRecipe, parse_bytes
from snakesweep.tasks.data.discovery import locate_dataset
from snakesweep.tasks.recipe import Bounds
from snakesweep.tasks.registry import BuiltinTask
from snakesweep.values import Config, is_number

MESSAGE_SIZE_FIELDS = ("min_size", "max_size")


def validate_builtin_field(
    builtin: BuiltinTask, assignment: FieldAssignment, ignored: Collection[str]
) -> None:
    """Validate the type and bounds of a field. Only `ignored` names may be unknown."""
    types = get_field_types(builtin)
    if assignment.name in types:
        if assignment.name in MESSAGE_SIZE_FIELDS:
            try:
                parse_bytes(assignment.value)
            except ValueError as error:
                raise assignment.node.make_error(str(error)) from None
        validate_value(types[assignment.name], assignment.value, assignment.node)
    elif assignment.name not in ignored:
        raise assignment.node.make_error(
            format_unknown_name(f"{builtin.name} field", assignment.name, types)
        )


def get_preset_fields(builtin: BuiltinTask) -> set[str]:
    """Return the fields whose default depends on another field."""
    return {name for values in builtin.recipe.presets.values() for name in values}


@cache
def get_field_types(builtin: BuiltinTask) -> dict[str, TypeAdapter[Any]]:
    fields = dataclasses.fields(builtin.recipe)
    return {field.name: TypeAdapter(_to_pydantic_type(field.type)) for field in fields}


def _to_pydantic_type(annotation: Any) -> Any:
    """Convert a recipe's `Bounds` to pydantic constraints.

    Recipes cannot use pydantic, since tasks run where it is not installed.
    """
    match get_args(annotation):
        case (number, Bounds() as bounds):
            return Annotated[number, Field(**bounds._asdict())]
        case (number, last) if last is NoneType:
            return _to_pydantic_type(number) | None
    return annotation


class DatasetFinder:
    """Maps configs to their datasets, reading each set of files once."""

    def __init__(self, builtin: BuiltinTask, grid: Grid) -> None:
        self.builtin = builtin
        self.grid = grid
        self.dataset_cache: dict[tuple[str, str | None], Dataset] = {}

    def find_dataset(self, config: Config) -> Dataset:
        data, test_data = config.get("data", self.builtin.recipe.data), config.get("test_data")
        if (data, test_data) not in self.dataset_cache:
            self.dataset_cache[data, None] = self._locate_dataset(data, None, source_value=data)
            if test_data is not None:
                self.dataset_cache[data, test_data] = self._locate_dataset(
                    data, test_data, source_value=test_data
                )
        dataset = self.dataset_cache[data, test_data]
        if hasattr(self.builtin.recipe, "vocabulary"):
            vocabulary = self.builtin.recipe.from_config(config).vocabulary
            return dataclasses.replace(dataset, vocabulary=vocabulary)
        return dataset

    def _locate_dataset(
        self, data: str, test_data: str | None, source_value: str | None
    ) -> Dataset:
        """Locate a dataset, and report an error at the node that holds `source_value`."""
        try:
            return locate_dataset(self.builtin.data_format, data, test_data)
        except SnakesweepError as error:
            nodes = (
                node for _, value, node in self.grid.iterate_assignments() if value == source_value
            )
            raise next(nodes, self.grid.section).make_error(str(error)) from None


def add_implied_fields(rule: Rule, config: Config) -> Config:
    """Return `config` with the implicit fields needed to interpret its timings."""
    if rule == "comm_test":
        return _get_comm_test_defaults(config) | config
    if rule == "benchmark":
        # With `ranks` each trial gets a new process, which isolates its start-up and memory.
        config = config | {"ranks": config.get("ranks", config.get("nodes", 1))}
        target = None if config.get("steps") else config.get("target") or "official"
        return config | {"target": target}
    return config


def validate_benchmark_field(rule: Rule, builtin: BuiltinTask, assignment: FieldAssignment) -> None:
    name, value, node = assignment
    target_metric = builtin.recipe.target_metric
    if rule != "benchmark":
        raise node.make_error(f"`{name}` belongs to an entry under `benchmarks`.")
    if value == "light" and target_metric.light_target is None:
        raise node.make_error(
            f"{builtin.name} has no light target. "
            f"Set `target` to a value of {target_metric.validation_name}."
        )
    if name == "target" and is_number(value) and not 0 < value <= target_metric.max_value:
        raise node.make_error(
            f"expected a {target_metric.validation_name} "
            f"between 0 and {target_metric.max_value:g}, not {value}. "
            f"The official target is {target_metric.official_target}."
        )


def _get_comm_test_defaults(config: Config) -> Config:
    recipe = CommunicationRecipe
    return {
        "backend": recipe.backend,
        "ranks": max(recipe.ranks, config.get("nodes", recipe.nodes)),
        "nodes": recipe.nodes,
        "collective": recipe.collective,
        "dtype": recipe.dtype,
        "device": "cuda" if is_gpu_required(config) else recipe.device,
    }
