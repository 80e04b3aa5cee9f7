"""Trains a stack: several trials in one process, either vectorized or interleaved."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, Protocol, Self, cast

import torch
from torch import Tensor, nn

from snakesweep.distributed.devices import synchronize_device
from snakesweep.exceptions import TrialPaused
from snakesweep.tasks.training.gradient_sync import Replica
from snakesweep.tasks.training.optimizer import (
    MOMENTUM_BUFFER_KEY,
    OptimizerWrapper,
    create_optimizer,
)
from snakesweep.tasks.training.train_step import StepRunner
from snakesweep.tasks.training.trainer import Trainer
from snakesweep.tasks.training.workload import EvaluationResult, Split, Workload

MAX_STACK_WEIGHTS = 2**24  # in one stack
# The time between checkpoints, as a multiple of their duration. It limits their cost to 5%.
CHECKPOINT_INTERVAL_FACTOR = 20


class StackableWorkload(Protocol):
    """A workload whose model is one weight matrix, with a row and a loss per stack member."""

    def copy_with_weights(self, weights: Tensor) -> Self: ...
    def evaluate_members(self, split: Split) -> list[EvaluationResult]: ...


def train_vectorized(members: Sequence[Trainer]) -> list[Trainer]:
    """Train `members` as one model with a weight row each, and return those that finished.

    The others have paused at a checkpoint. Only steps and evaluations are shared. Each member keeps
    its own schedule, log and checkpoint, so it can leave the stack or resume alone.
    """
    paused: set[Trainer] = set()
    next_checkpoint_time = 0.0
    max_stack_size = max(1, MAX_STACK_WEIGHTS // members[0].optimizer_wrapper.parameters[0].numel())
    while active := [member for member in members if not (member.is_finished or member in paused)]:
        # Resumed members may be at different steps. Train those that are furthest behind.
        min_step_count = min(member.train_state.step_count for member in active)
        stack = [member for member in active if member.train_state.step_count == min_step_count]
        stack = stack[:max_stack_size]
        epochs, results = _train_to_sync_point(stack)
        start_time = time.monotonic()
        is_due = epochs is None or start_time >= next_checkpoint_time
        for index, member in enumerate(stack):
            paused.add(member)
            with suppress(TrialPaused):
                if epochs is not None:
                    member.log_evaluation(epochs, results[index])
                if is_due or member.is_finished or member.trial.stopping:
                    member.save_checkpoint()
                paused.remove(member)
        if is_due:
            elapsed_s = time.monotonic() - start_time
            next_checkpoint_time = start_time + CHECKPOINT_INTERVAL_FACTOR * elapsed_s
    return [member for member in members if member not in paused]


def _train_to_sync_point(members: list[Trainer]) -> tuple[float | None, list[EvaluationResult]]:
    """Train until an evaluation or a checkpoint is due.

    Return the epochs done and each member's result, or `(None, [])` for a checkpoint.
    """
    first_member = members[0]
    weights = torch.cat([member.optimizer_wrapper.parameters[0].detach() for member in members])
    stacked = cast(StackableWorkload, first_member.workload).copy_with_weights(weights)
    workload = cast(Workload[Any], stacked)
    optimizer = StackedOptimizer(workload.model, [member.optimizer_wrapper for member in members])
    step_runner: StepRunner = replace(
        first_member.step_runner,
        workload=workload,
        replica=Replica(workload.model),
        optimizer_wrapper=optimizer,
        loss_sum=torch.cat([member.loss_sum for member in members]),
        train_state=replace(first_member.train_state),
    )
    epochs = next(step_runner.iterate_sync_points(first_member.checkpoint_trigger))
    optimizer.scatter_state()
    stack_state = step_runner.train_state
    for member, loss_sum in zip(members, step_runner.loss_sum, strict=True):
        member.loss_sum.copy_(loss_sum)
        member.train_state.epoch = stack_state.epoch
        member.train_state.batch_index = stack_state.batch_index
        member.train_state.step_count = stack_state.step_count
        member.train_state.sample_count = stack_state.sample_count
        member.train_state.loss_sample_count = stack_state.loss_sample_count
    with torch.no_grad(), step_runner.autocast():
        return epochs, [] if epochs is None else stacked.evaluate_members(workload.evaluation_split)


class StackedOptimizer:
    """An optimizer with a learning rate, weight decay and momentum per weight row.

    torch's optimizers take one value of each per tensor. So the torch optimizer only computes the
    update direction, and this class applies the three values row by row.
    """

    def __init__(self, model: nn.Module, members: list[OptimizerWrapper]) -> None:
        self.members, self.scaler, recipe = members, members[0].scaler, members[0].recipe
        [self.weights] = model.parameters()
        self.weight_decay = self._to_column([member.recipe.weight_decay for member in members])
        self.momentum = self._to_column([member.recipe.momentum for member in members])
        self.has_momentum = recipe.optimizer in ("sgd", "rmsprop") and bool(self.momentum.any())
        self.direction = torch.zeros_like(self.weights)
        self.optimizer = create_optimizer(
            [{"params": [self.direction]}], replace(recipe, momentum=0)
        )
        self.optimizer.param_groups[0].update(lr=1, weight_decay=0)
        states = [member.optimizer.state[member.parameters[0]] for member in members]
        zero = torch.zeros_like(self.weights[:1])
        self.momentum_buffer = torch.cat([state.get(MOMENTUM_BUFFER_KEY, zero) for state in states])
        self.optimizer.state[self.direction] = {
            name: torch.cat([state[name] for state in states]) if first.dim() else first.clone()
            for name, first in states[0].items()
            if name != MOMENTUM_BUFFER_KEY
        }

    @torch.no_grad()
    def update_weights(self, epochs: float, lr_factor: float) -> None:
        for member in self.members:
            member.learning_rate = member.lr_scheduler.compute_lr(member.recipe, epochs)
            member.lr_scheduler.update_count += 1
        learning_rates = self._to_column(
            [member.learning_rate * lr_factor for member in self.members]
        )
        optimizer, step = self.members[0].recipe.optimizer, cast(Tensor, self.weights.grad)
        if optimizer == "adamw":
            self.weights.mul_(1 - learning_rates * self.weight_decay)
        else:
            step.addcmul_(self.weights, self.weight_decay)
        if optimizer != "sgd":
            self.direction.zero_().grad = step
            self.optimizer.step()
            step = self.direction.neg()
        if self.has_momentum:
            step = torch.addcmul(
                step, self.momentum_buffer, self.momentum, out=self.momentum_buffer
            )
        self.weights.addcmul_(step, learning_rates, value=-1)

    @torch.no_grad()
    def scatter_state(self) -> None:
        """Copy each row of the weights and the optimizer state back to its member."""
        for row, member in enumerate(self.members):
            [parameter] = member.parameters
            parameter.copy_(self.weights[row])
            state = dict(self.optimizer.state[self.direction])
            if self.has_momentum and member.recipe.momentum:
                state[MOMENTUM_BUFFER_KEY] = self.momentum_buffer
            member.optimizer.state[parameter] = {
                name: (tensor[row, None] if tensor.dim() else tensor).clone()
                for name, tensor in state.items()
            }

    def _to_column(self, values: list[float]) -> Tensor:
        return self.weights.new_tensor(values)[:, None]


def train_interleaved(members: Sequence[Trainer]) -> list[Trainer]:
    """Train `members` in one CUDA stream each, and return those that finished.

    The others have paused at a checkpoint. Kernels of different streams overlap, whereas processes
    that share a GPU are time-sliced. Members share no state, so each result equals that of the
    trial alone, provided that its steps do not draw from torch's global generators.
    """
    device, finished = members[0].trial.device, []
    streams = (nullcontext() if device == "cpu" else torch.Stream(device) for _ in members)
    queue = deque(zip(members, map(Trainer.iterate_steps, members), streams, strict=True))
    synchronize_device(device)  # the models were built in the default stream
    while queue:
        entry = queue.popleft()
        member, step_iterator, stream = entry
        with stream, suppress(TrialPaused):
            if next(step_iterator, False):
                queue.append(entry)
            else:
                finished.append(member)
    synchronize_device(device)
    return finished
