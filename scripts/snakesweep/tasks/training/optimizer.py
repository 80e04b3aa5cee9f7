"""Updates weights from gradients: loss scaling, clipping, the optimizer and weight averaging."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from snakesweep.tasks.recipe import Precision, Recipe
from snakesweep.tasks.training.lr_scheduler import LrScheduler
from snakesweep.tasks.training.precision import should_use_fast_path

MOMENTUM_BUFFER_KEY = "momentum_buffer"


class FunctionalSgd:
    """SGD with the part of the `Optimizer` interface that this package and `GradScaler` use.

    It calls torch's functional SGD, because `torch.optim.SGD` takes a second to load and slows the
    step of a small model.
    """

    def __init__(
        self, groups: list[dict[str, Any]], momentum: float, nesterov: bool, fused: bool | None
    ) -> None:
        self.param_groups: list[dict[str, Any]] = [
            dict(group, momentum=momentum, nesterov=nesterov, fused=fused) for group in groups
        ]
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            settings = {name: value for name, value in group.items() if name != "params"}
            weights = [parameter for parameter in group["params"] if parameter.grad is not None]
            buffers = [self.state[parameter].get(MOMENTUM_BUFFER_KEY) for parameter in weights]
            gradients = [parameter.grad for parameter in weights]
            sgd(weights, gradients, buffers, dampening=0, maximize=False, **settings)
            if not group["momentum"]:
                continue
            for parameter, buffer in zip(weights, buffers, strict=True):
                self.state[parameter][MOMENTUM_BUFFER_KEY] = buffer


class OptimizerWrapper:
    """An optimizer with its learning-rate schedule, loss scaler and averaged weights."""

    def __init__(self, model: nn.Module, recipe: Recipe, device: str, precision: Precision) -> None:
        self.recipe, self.parameters = recipe, list(model.parameters())
        self.optimizer = create_optimizer(_create_parameter_groups(model, recipe), recipe)
        self.lr_scheduler, self.learning_rate = LrScheduler(), 0.0
        # The mean of the weights over the last `averaged_update_count` updates.
        self.averaged_weights: list[Tensor] = []
        self.averaged_update_count = 0
        initial_scale, interval, self.max_loss_scale = recipe.loss_scaling
        self.scaler = torch.GradScaler(
            torch.device(device).type,
            init_scale=initial_scale,
            growth_interval=interval,
            enabled=precision == "fp16",
        )

    def update_weights(self, epochs: float, lr_factor: float) -> None:
        self.learning_rate = self.lr_scheduler.compute_lr(self.recipe, epochs)
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate * lr_factor
        if self.recipe.clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip_norm)
        if self._try_step():
            self.lr_scheduler.update_count += 1
            if self.lr_scheduler.is_averaging:
                self._add_to_average()

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Swap the averaged weights, if any, into the model for the duration of the context."""
        self._swap_with_average()
        yield
        self._swap_with_average()

    def state_dict(self) -> dict[str, Any]:
        """Return the checkpoint entries. Their keys are stored data: do not rename them."""
        return {
            "optimizer": [self.optimizer.state[parameter] for parameter in self.parameters],
            "scaler": self.scaler.state_dict(),
            "schedule": self.lr_scheduler.to_dict(),
            "average": self.averaged_weights,
            "averaged": self.averaged_update_count,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        is_fused = self.optimizer.param_groups[0].get("fused")
        for parameter, parameter_state in zip(self.parameters, state["optimizer"], strict=True):
            # A fused optimizer needs its step count on the GPU, and the parameter's strides.
            step_device = parameter.device if is_fused else "cpu"
            self.optimizer.state[parameter] = {
                name: torch.empty_like(parameter).copy_(tensor)
                if tensor.dim()
                else tensor.to(step_device)
                for name, tensor in parameter_state.items()
            }
        if state["scaler"]:  # empty if the attempt did not use fp16
            self.scaler.load_state_dict(state["scaler"])
        self.lr_scheduler = LrScheduler.from_dict(state["schedule"])
        self.averaged_weights = [mean.to(self.parameters[0].device) for mean in state["average"]]
        self.averaged_update_count = state["averaged"]

    def _try_step(self) -> bool:
        """Step, and return False if fp16 overflowed. All ranks agree: their gradients are equal."""
        old_scale = self.scaler.get_scale()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        new_scale = self.scaler.get_scale()
        if new_scale > self.max_loss_scale:
            self.scaler.update(float(self.max_loss_scale))
        return new_scale >= old_scale

    @torch.no_grad()
    def _add_to_average(self) -> None:
        self.averaged_update_count += 1
        self.averaged_weights = self.averaged_weights or [
            parameter.clone() for parameter in self.parameters
        ]
        for mean, parameter in zip(self.averaged_weights, self.parameters, strict=True):
            mean.lerp_(parameter, 1 / self.averaged_update_count)

    @torch.no_grad()
    def _swap_with_average(self) -> None:
        for mean, parameter in zip(self.averaged_weights, self.parameters, strict=False):
            original = parameter.clone()
            parameter.copy_(mean)
            mean.copy_(original)


def _create_parameter_groups(model: nn.Module, recipe: Recipe) -> list[dict[str, Any]]:
    """Group parameters by weight decay, from which a recipe may exempt batch norm."""
    exempt: set[nn.Parameter] = set()
    if not recipe.should_decay_batch_norm:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                exempt.update(module.parameters())
    groups = []
    for is_exempt, decay in [(False, recipe.weight_decay), (True, 0.0)]:
        parameters = [
            parameter for parameter in model.parameters() if (parameter in exempt) == is_exempt
        ]
        if parameters:
            groups.append({"params": parameters, "weight_decay": decay})
    return groups


def create_optimizer(groups: list[dict[str, Any]], recipe: Recipe) -> torch.optim.Optimizer:
    device = groups[0]["params"][0].device.type
    fused = should_use_fast_path(recipe, device) or None  # False would disable `foreach`
    match recipe.optimizer:
        case "sgd":
            nesterov = recipe.nesterov and recipe.momentum > 0
            return cast(
                torch.optim.Optimizer, FunctionalSgd(groups, recipe.momentum, nesterov, fused)
            )
        case "rmsprop":
            return torch.optim.RMSprop(groups, momentum=recipe.momentum)
    adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
    fused = fused if recipe.fast_gpu is True else None
    return adam(groups, betas=recipe.betas, eps=recipe.epsilon, fused=fused)
