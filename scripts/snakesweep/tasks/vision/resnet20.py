"""MLBench task 1a: ResNet-20 on CIFAR-10."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from snakesweep.tasks.classifier import Classifier, LabeledBatch
from snakesweep.tasks.recipes import Resnet20Recipe
from snakesweep.tasks.training.fit import run_stacked_training, run_training
from snakesweep.tasks.training.stacking import train_interleaved
from snakesweep.tasks.training.workload import Split
from snakesweep.tasks.trial import TrialProtocol
from snakesweep.tasks.vision.resnet import build_resnet20

WIDTHS = {"official": 16, "small": 8}
# Batches preprocessed together. One at a time, they would cost the host more than a step does.
PREPROCESSING_BATCH_COUNT = 8


def train(config: Mapping[str, Any], trial: TrialProtocol) -> dict[str, Any]:
    return run_training(InMemoryImageClassifier, Resnet20Recipe.from_config(config), trial)


def train_stack(configs: Sequence[Mapping[str, Any]], trials: Sequence[TrialProtocol]) -> list[Any]:
    recipes = list(map(Resnet20Recipe.from_config, configs))
    shared_images = InMemoryImageClassifier(recipes[0], trials[0]).images
    build = partial(InMemoryImageClassifier, images=shared_images)
    return run_stacked_training(build, recipes, trials, train_interleaved)


class InMemoryImageClassifier(Classifier):
    """Classifies a dataset that is small enough to be kept and augmented on the device."""

    def __init__(
        self,
        recipe: Resnet20Recipe,
        trial: TrialProtocol,
        images: dict[Split, Tensor] | None = None,
    ) -> None:
        super().__init__(recipe, trial, recipe.val_fraction)
        metadata = self.data.metadata
        self.images = images or self.load_to_device("inputs")
        self.labels = self.load_to_device("labels")
        self.mean, self.std = torch.tensor([metadata["mean"], metadata["std"]], device=self.device)
        self.max_shift, self.should_flip = metadata["max_shift"], metadata["flip"]
        self.should_augment = recipe.augment
        self.model = build_resnet20(len(self.mean), WIDTHS[recipe.size])

    def iterate_batches(
        self, source_split: Split, index_batches: Sequence[Tensor], epoch: int | None
    ) -> Iterator[LabeledBatch]:
        augmentations = self._sample_augmentations(epoch) if epoch and self.should_augment else None
        for start in range(0, len(index_batches), PREPROCESSING_BATCH_COUNT):
            chunk = list(index_batches[start : start + PREPROCESSING_BATCH_COUNT])
            rows, sizes = torch.cat(chunk), list(map(len, chunk))
            images = self.images[source_split][rows]
            if augmentations is not None:
                images = shift_and_flip_images(images, self.max_shift, augmentations[rows])
            # Stored as (batch, height, width, channel), so this view is already channels-last.
            inputs = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
            labels = self.labels[source_split][rows]
            yield from zip(torch.split(inputs, sizes), torch.split(labels, sizes), strict=True)

    def _sample_augmentations(self, epoch: int) -> Tensor:
        """Return a row of (top, left, flip) for each stored training image."""
        draws = torch.rand(
            len(self.labels["train"]), 3, generator=self.create_generator(epoch, stream_id=1)
        )
        offset_count = 2 * self.max_shift + 1
        choice_counts = torch.tensor([offset_count, offset_count, 2 if self.should_flip else 1])
        return (draws * choice_counts).to(self.device, torch.int64)


def shift_and_flip_images(images: Tensor, max_shift: int, augmentations: Tensor) -> Tensor:
    """Zero-pad, crop and flip in one gather. Each augmentation is a row of (top, left, flip)."""
    image_count, height, width, _ = images.shape
    device, (top, left, flip) = images.device, augmentations.T[..., None]
    padded = functional.pad(images, (0, 0, *[max_shift] * 4))
    rows = top + torch.arange(height, device=device)
    columns = left + torch.arange(width, device=device)
    columns = torch.where(flip > 0, columns.flip(1), columns)
    image_indices = torch.arange(image_count, device=device)
    return padded[image_indices[:, None, None], rows[:, :, None], columns[:, None, :]]
