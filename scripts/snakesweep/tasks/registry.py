"""The registry of built-in tasks. Planning imports this module, so it imports no torch.

To add a training task:

1. In `recipes.py`, subclass `Recipe` with its fields, defaults, `target_metric` and `sample_unit`.
2. In a new module, subclass `Workload` (`training/workload.py`) or `Classifier`. Define
   `train(config, trial)` to return `run_training(workload_class, recipe, trial)`, from
   `training/fit.py`. `logreg.py` is an example.
3. Add a `BuiltinTask` to `TRAINING_TASKS`, with a `data_format` that `data/discovery.py` supports.
4. To support stacking, also set the recipe's `stacking` and define `train_stack(configs, trials)`.
"""

from dataclasses import dataclass, fields
from typing import Any, get_args

from snakesweep.model.experiment import Experiment, Rule, Task
from snakesweep.model.recipe_defaults import RecipeDefaults
from snakesweep.tasks import recipes
from snakesweep.tasks.communication.recipe import CommunicationRecipe
from snakesweep.tasks.recipe import Recipe
from snakesweep.values import Config

MAX_RANKS = 4096


@dataclass(frozen=True)
class BuiltinTask:
    """A registry entry. `module` is relative to `snakesweep.tasks` and defines `train`."""

    name: str
    module: str
    version: int  # increment it whenever a default or the training changes
    recipe: type[Any]
    data_format: str = ""
    is_neural: bool = True

    @property
    def code_version(self) -> str:
        return f"recipe-{self.version}"

    @property
    def entry_point(self) -> str:
        return f"snakesweep.tasks.{self.module}:train"

    def create_task(self, rule: Rule = "train") -> Task:
        """Return the description of this task that a plan holds."""
        defaults = RecipeDefaults(
            values={field.name: field.default for field in fields(self.recipe)},
            presets=self.recipe.list_presets() if issubclass(self.recipe, Recipe) else [],
            float_fields=[f.name for f in fields(self.recipe) if float in get_args(f.type)],
        )
        return Task("builtin", self.name, rule=rule, recipe_defaults=defaults)


COMMUNICATION_TASK = BuiltinTask(
    "communication", "communication.task", 1, CommunicationRecipe, is_neural=False
)
TRAINING_TASKS = {
    builtin.name: builtin
    for builtin in [
        BuiltinTask("resnet20", "vision.resnet20", 5, recipes.Resnet20Recipe, "cifar"),
        BuiltinTask("resnet50", "vision.resnet50", 2, recipes.Resnet50Recipe, "images"),
        BuiltinTask("logreg", "logreg", 4, recipes.LogregRecipe, "libsvm", is_neural=False),
        BuiltinTask("awd_lstm", "language.task", 3, recipes.AwdLstmRecipe, "words"),
        BuiltinTask("gnmt", "translation.gnmt", 2, recipes.GnmtRecipe, "pairs"),
        BuiltinTask(
            "transformer", "translation.transformer", 2, recipes.TransformerRecipe, "pairs"
        ),
    ]
}
BUILTIN_TASKS = TRAINING_TASKS | {COMMUNICATION_TASK.name: COMMUNICATION_TASK}


def can_stack(experiment: Experiment, config: Config, has_gpu: bool) -> bool:
    """Return whether a trial with `config` may be trained in a stack."""
    if not experiment.stacking or (experiment.stacking.requires_gpu and not has_gpu):
        return False
    recipe: Recipe = TRAINING_TASKS[experiment.task.name].recipe.from_config(config)
    return recipe.can_stack and not experiment.task.get_layout(config).is_distributed
