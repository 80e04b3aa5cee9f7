"""Validates combinations of the fields `ranks`, `nodes`, `backend` and `device`."""

import re

from snakesweep.exceptions import ConfigError
from snakesweep.model.experiment import Task
from snakesweep.tasks.communication.recipe import CommunicationRecipe, parse_bytes
from snakesweep.values import Config

MAX_PAIRWISE_RANKS = 256  # 65,280 ordered pairs
LAUNCHER_PATTERN = re.compile(r"(torchrun|srun|mpirun|mpiexec)(?= )")
EXCLUDE_HINT = "Change it, or drop the combination with `exclude`."


class FieldCombinationError(ConfigError):
    """The fields of a config are valid individually, but cannot be used together."""


def is_gpu_required(config: Config) -> bool:
    return config.get("backend") == "nccl" or config.get("device") == "cuda"


def validate_field_combination(task: Task, config: Config) -> None:
    """Raise `FieldCombinationError` if `task` cannot run `config`."""
    layout = task.get_layout(config)
    is_builtin_on_cpu = task.kind == "builtin" and config.get("device") == "cpu"
    if is_builtin_on_cpu and config.get("precision") == "fp16":
        raise FieldCombinationError(
            f"precision=fp16 runs only on GPUs, not with device=cpu. {EXCLUDE_HINT}"
        )
    if not layout.is_distributed:
        return
    if layout.rank_count % layout.node_count:
        raise FieldCombinationError(
            f"ranks={layout.rank_count} cannot be spread evenly over nodes={layout.node_count}: "
            f"`ranks` counts the processes on all nodes together. {EXCLUDE_HINT}"
        )
    if task.kind == "command" and (launcher := LAUNCHER_PATTERN.match(task.name)):
        raise FieldCombinationError(
            f"snakesweep starts the ranks itself. Remove `{launcher[0]}` from the command."
        )
    if is_builtin_on_cpu and is_gpu_required(config):
        raise FieldCombinationError(
            f"backend=nccl runs only on GPUs, not with device=cpu. {EXCLUDE_HINT}"
        )
    if task.is_comm_test:
        recipe = CommunicationRecipe(**config)
        if parse_bytes(recipe.min_size) > parse_bytes(recipe.max_size):
            raise FieldCombinationError(
                f"min_size={recipe.min_size} is above max_size={recipe.max_size}."
            )
        if recipe.ranks == 1 and recipe.collective in ("send_recv", "pairwise"):
            raise FieldCombinationError(
                f"collective={recipe.collective} needs at least two ranks. {EXCLUDE_HINT}"
            )
        if recipe.ranks > MAX_PAIRWISE_RANKS and recipe.collective == "pairwise":
            raise FieldCombinationError(
                f"collective=pairwise takes at most {MAX_PAIRWISE_RANKS} ranks, not {recipe.ranks}."
            )
