"""Cropping and augmentation of prepared images."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from helpers.builtin_tasks import (
    prepare_array_store,
    write_toy_images,
)
from snakesweep.distributed.process_group import SingleProcessGroup
from snakesweep.tasks.recipes import Resnet20Recipe
from snakesweep.tasks.vision.image_loader import ImageBatchDataset, sample_crop_box
from snakesweep.tasks.vision.resnet20 import InMemoryImageClassifier

pytestmark = pytest.mark.usefixtures("project")


def test_augmentation_with_shift_and_flip_yields_exactly_the_padded_crops():
    image = torch.arange(1, 4 * 4 * 3 + 1, dtype=torch.uint8).reshape(4, 4, 3)
    padded = np.pad(image.numpy(), ((1, 1), (1, 1), (0, 0)))
    crops = [padded[top : top + 4, left : left + 4] for top in range(3) for left in range(3)]
    recipe = Resnet20Recipe(data=str(prepare_array_store("cifar", "digits").directory))
    workload = InMemoryImageClassifier(
        recipe, SimpleNamespace(device="cpu", group=SingleProcessGroup())
    )
    workload.images["train"], workload.mean, workload.std = image.expand(500, 4, 4, 3), 0, 1
    workload.max_shift, workload.should_flip = 1, True
    inputs = [
        inputs
        for inputs, _ in workload.iterate_batches("train", torch.arange(500).split(30), epoch=1)
    ]
    batch = torch.cat(inputs).permute(0, 2, 3, 1).byte()
    expected = {crop[:, ::direction].tobytes() for crop in crops for direction in (1, -1)}
    assert {augmented.tobytes() for augmented in batch.numpy()} == expected


def test_sample_crop_box_over_many_draws_spans_area_and_aspect_ranges():
    rng = random.Random(0)
    left, top, right, bottom = np.array([sample_crop_box(400, 300, rng) for _ in range(3000)]).T
    areas, aspects = (right - left) * (bottom - top) / 120_000, (right - left) / (bottom - top)
    assert (areas.min(), areas.max()) == pytest.approx((0.08, 1), abs=0.04)
    assert (aspects.min(), aspects.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert min(left.min(), top.min(), 400 - right.max(), 300 - bottom.max()) >= 0


def test_image_dataset_without_seed_crops_center_of_grayscale_image():
    directory, pixels = write_toy_images(each=1), np.zeros((256, 400), np.uint8)
    pixels[16:240, 88:312] = 200
    Image.fromarray(pixels).save(directory / "val/a/0.JPEG", "PNG")  # one ImageNet file is a PNG
    images, labels = ImageBatchDataset(
        directory, prepare_array_store("images", directory), "val", 224, None
    )[np.array([0])]
    assert (images.shape, images.unique().tolist(), labels) == ((1, 224, 224, 3), [200], 0)
