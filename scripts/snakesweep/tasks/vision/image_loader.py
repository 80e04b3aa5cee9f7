"""Reads, decodes and crops batches of images, from individual files or from archives."""

import io
import math
import os
import random
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from torch import Tensor
from torch.utils.data import Dataset

from snakesweep.exceptions import DataError
from snakesweep.tasks.data.array_store import ArrayStore

CropBox = tuple[float, float, float, float]  # left, top, right, bottom

CROP_AREA_RANGE, CROP_ASPECT_RATIO_RANGE = (0.08, 1), (3 / 4, 4 / 3)
CENTER_CROP_FRACTION = 224 / 256  # of the short side


class ImageBatchDataset(Dataset[tuple[Tensor, Tensor] | DataError]):
    """Maps an array of row indices to a batch of images and labels.

    Without `seed` it takes center crops. With one, each random crop depends only on `seed` and the
    row index.
    """

    def __init__(
        self,
        source_directory: Path,
        array_store: ArrayStore,
        split: str,
        crop_size: int,
        seed: tuple[int, int] | None,
    ) -> None:
        self.source_directory = source_directory
        self.array_store = array_store
        self.split = split
        self.crop_size = crop_size
        self.seed = seed

    def __getitem__(self, rows: NDArray[np.int64]) -> tuple[Tensor, Tensor] | DataError:
        try:
            pixels = np.stack([self._load_crop(row) for row in rows.tolist()])
        # Return the error: `DataLoader` would wrap a raised one in a worker's traceback.
        except DataError as error:
            return error
        labels = self.array_store[f"{self.split}_labels"][rows]
        return torch.from_numpy(pixels), torch.from_numpy(labels)

    def _load_crop(self, row: int) -> NDArray[np.uint8]:
        image = self._read_image(row)
        rng = self.seed and random.Random(hash((*self.seed, row)))
        box = (
            sample_crop_box(*image.size, rng)
            if rng
            else get_center_crop_box(*image.size, CENTER_CROP_FRACTION)
        )
        pixels = np.asarray(
            image.resize((self.crop_size, self.crop_size), Image.Resampling.BILINEAR, box)
        )
        return pixels[:, ::-1] if rng and rng.random() < 0.5 else pixels

    def _read_image(self, row: int) -> Image.Image:
        path = self.source_directory / os.fsdecode(self.array_store[f"{self.split}_files"][row])
        offset, size = self.array_store[f"{self.split}_spans"][row].tolist()
        try:
            with open(path, "rb") as file:
                if not offset and os.fstat(file.fileno()).st_size != size:
                    raise DataError(f"{path} changed after the sweep was planned. Start it again.")
                file.seek(offset)
                return Image.open(io.BytesIO(file.read(size))).convert("RGB")
        except UnidentifiedImageError:
            raise DataError(f"{path} is not an image.") from None
        except (OSError, Image.DecompressionBombError) as error:
            raise DataError(f"cannot read {path}: {error}") from None


def sample_crop_box(width: int, height: int, rng: random.Random) -> CropBox:
    """Sample a crop of random area and aspect ratio, or fall back to the center crop."""
    for _ in range(10):
        area = width * height * rng.uniform(*CROP_AREA_RANGE)
        aspect = math.exp(rng.uniform(*map(math.log, CROP_ASPECT_RATIO_RANGE)))
        crop_width, crop_height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if crop_width <= width and crop_height <= height:
            left, top = rng.uniform(0, width - crop_width), rng.uniform(0, height - crop_height)
            return left, top, min(left + crop_width, width), min(top + crop_height, height)
    return get_center_crop_box(width, height, 1)


def get_center_crop_box(width: int, height: int, fraction: float) -> CropBox:
    crop_size = fraction * min(width, height)
    return (
        (width - crop_size) / 2,
        (height - crop_size) / 2,
        (width + crop_size) / 2,
        (height + crop_size) / 2,
    )
