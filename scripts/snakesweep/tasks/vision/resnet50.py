"""MLBench task 1b: ResNet-50 on ImageNet."""

import signal
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from snakesweep.exceptions import SnakesweepError
from snakesweep.tasks.classifier import Classifier, LabeledBatch
from snakesweep.tasks.recipes import Resnet50Recipe
from snakesweep.tasks.training.fit import run_training
from snakesweep.tasks.training.workload import Split
from snakesweep.tasks.trial import TrialProtocol
from snakesweep.tasks.vision.image_loader import ImageBatchDataset
from snakesweep.tasks.vision.resnet import build_resnet50

# The channel count of the first stage, and the crop size in pixels.
WIDTH_AND_CROP_SIZES = {"official": (64, 224), "small": (16, 64)}
MEAN_AND_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def train(config: Mapping[str, Any], trial: TrialProtocol) -> dict[str, Any]:
    build = partial(StreamingImageClassifier, source=Path(config["source"]))
    return run_training(build, Resnet50Recipe.from_config(config), trial)


class StreamingImageClassifier(Classifier):
    """Classifies images that `DataLoader` workers read and decode on demand."""

    evaluation_batch_size = 100

    def __init__(self, recipe: Resnet50Recipe, trial: TrialProtocol, source: Path) -> None:
        super().__init__(recipe, trial)
        self.source_directory, self.index_device = source, "cpu"
        width, self.crop_size = WIDTH_AND_CROP_SIZES[recipe.size]
        self.mean, self.std = 255 * torch.tensor(MEAN_AND_STD, device=self.device)
        self.model = build_resnet50(self.data.metadata["classes"], width)

    def iterate_batches(
        self, source_split: Split, index_batches: Sequence[Tensor], epoch: int | None
    ) -> Iterator[LabeledBatch]:
        seed = (self.seed, epoch) if epoch else None
        loader = DataLoader(
            ImageBatchDataset(self.source_directory, self.data, source_split, self.crop_size, seed),
            sampler=[rows.numpy() for rows in index_batches],
            batch_size=None,
            num_workers=torch.get_num_threads() - 1,
            pin_memory=self.device != "cpu",
            worker_init_fn=_ignore_sigterm,
            # Otherwise the loader would advance the global generator, which checkpoints restore.
            generator=torch.Generator(),
        )
        for batch in loader:
            if isinstance(batch, SnakesweepError):
                raise batch
            yield batch

    def forward(self, model: nn.Module, batch: LabeledBatch) -> LabeledBatch:
        images, labels = (tensor.to(self.device, non_blocking=True) for tensor in batch)
        return model(((images - self.mean) / self.std).permute(0, 3, 1, 2)), labels


def _ignore_sigterm(_worker_id: int) -> None:
    """Keep a loader worker alive until the trial has saved. Slurm may signal every process."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
