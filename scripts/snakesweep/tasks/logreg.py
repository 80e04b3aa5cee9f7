"""MLBench task 2a: logistic regression with an L2 penalty and no bias."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from snakesweep.tasks.classifier import Classifier, LabeledBatch
from snakesweep.tasks.recipes import LogregRecipe
from snakesweep.tasks.training.fit import run_stacked_training, run_training
from snakesweep.tasks.training.stacking import train_vectorized
from snakesweep.tasks.training.workload import Split
from snakesweep.tasks.trial import TrialProtocol

# Up to this many elements in a batch, a dense product is faster than a sparse one.
MAX_DENSE_BATCH_ELEMENTS = 2**17


def train(config: Mapping[str, Any], trial: TrialProtocol) -> dict[str, Any]:
    return run_training(LogisticRegression, LogregRecipe.from_config(config), trial)


def train_stack(configs: Sequence[Mapping[str, Any]], trials: Sequence[TrialProtocol]) -> list[Any]:
    recipes = list(map(LogregRecipe.from_config, configs))
    shared = LogisticRegression(recipes[0], trials[0])  # members share its data on the device
    return run_stacked_training(
        lambda recipe, _: shared.copy_for_recipe(recipe), recipes, trials, train_vectorized
    )


class SparseRows(NamedTuple):
    """A batch in compressed sparse row format."""

    column_indices: Tensor
    row_offsets: Tensor  # where each row starts in `column_indices` and `values`
    values: Tensor


class StackedLinear(nn.Module):
    """A linear layer with one weight row, and so one output column, per stack member."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weights)

    def forward(self, inputs: Tensor | SparseRows) -> Tensor:
        if isinstance(inputs, Tensor):
            return functional.linear(inputs, self.weight)
        return functional.embedding_bag(
            inputs.column_indices,
            self.weight.T,
            inputs.row_offsets,
            mode="sum",
            per_sample_weights=inputs.values,
        )


class LogisticRegression(Classifier):
    """Binary classification of dense or sparse rows, for one trial or a vectorized stack."""

    model: StackedLinear
    should_prefer_bf16 = should_use_cuda_graphs = False

    def __init__(self, recipe: LogregRecipe, trial: TrialProtocol) -> None:
        super().__init__(recipe, trial, recipe.val_fraction)
        self.weight_decay = recipe.weight_decay
        self.feature_count = self.data.metadata["features"]
        self.model = self._create_model()
        self.is_sparse = "train_inputs" not in self.data
        if self.is_sparse:
            self.index_device = "cpu"
        else:
            self.inputs, self.labels = self.load_to_device("inputs"), self.load_to_device("labels")

    def copy_for_recipe(self, recipe: LogregRecipe) -> Self:
        """Return a workload with a new model that shares this one's data."""
        workload = copy.copy(self)
        workload.weight_decay, workload.model = recipe.weight_decay, self._create_model()
        return workload

    def copy_with_weights(self, weights: Tensor) -> Self:
        stack = copy.copy(self)
        stack.model, stack.stack_size = StackedLinear(weights), len(weights)
        return stack

    def iterate_batches(
        self, source_split: Split, index_batches: Sequence[Tensor], epoch: int | None
    ) -> Iterator[LabeledBatch]:
        if self.is_sparse:
            return (self._load_sparse_batch(source_split, rows) for rows in index_batches)
        inputs, labels = self.inputs[source_split], self.labels[source_split]
        return (
            (inputs.index_select(0, rows), labels.index_select(0, rows)) for rows in index_batches
        )

    def compute_output_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        targets = labels[:, None].expand_as(outputs)
        losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return losses.sum(0)

    def compute_loss_and_gradient(self, batch: LabeledBatch, weight: float) -> Tensor | None:
        """Compute a dense batch's gradient analytically. Autograd would take a third of a step."""
        (inputs, labels), parameter = batch, self.model.weight
        if not isinstance(inputs, Tensor):
            return None
        outputs = functional.linear(inputs, parameter.detach())
        gradient = outputs.sigmoid().sub_(labels[:, None]).mul_(weight).T @ inputs
        parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
        return self.compute_output_loss(outputs, labels)

    def compute_penalty(self) -> float:
        return self.weight_decay / 2 * self.model.weight.detach().square().sum().item()

    def count_correct(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return ((outputs > 0) == labels[:, None]).sum(dim=0)

    def _create_model(self) -> StackedLinear:
        return StackedLinear(nn.Linear(self.feature_count, 1, bias=False).weight.detach())

    def _load_sparse_batch(self, split: Split, indices: Tensor) -> LabeledBatch:
        rows, data = indices.numpy(), self.data
        starts = data[f"{split}_starts"][rows]
        lengths = data[f"{split}_starts"][rows + 1] - starts
        row_offsets = lengths.cumsum() - lengths
        entries = np.arange(lengths.sum()) + (starts - row_offsets).repeat(lengths)
        columns, values = (data[f"{split}_{part}"][entries] for part in ("columns", "values"))
        labels = torch.from_numpy(data[f"{split}_labels"][rows]).to(self.device)
        if len(rows) * self.feature_count <= MAX_DENSE_BATCH_ELEMENTS:
            dense = np.zeros((len(rows), self.feature_count), np.float32)
            dense[np.arange(len(rows)).repeat(lengths), columns] = values
            return torch.from_numpy(dense).to(self.device), labels
        arrays = columns.astype(np.int64), row_offsets, values
        return SparseRows(*(torch.from_numpy(array).to(self.device) for array in arrays)), labels
