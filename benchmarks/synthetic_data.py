"""Writes synthetic datasets in the layouts and shapes of the real ones. Each can be learned."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

CLASS_COUNT = 10
WIKITEXT_TYPE_COUNT = 33_277  # without the end-of-line token
WIKITEXT_LINE_LENGTH = 56


def write_cifar(directory: Path, rng: np.random.Generator) -> None:
    """Noise whose brightness depends on the label: 15,000 training images and 3,000 test images."""
    for name in [*(f"data_batch_{index}" for index in range(1, 6)), "test_batch"]:
        labels = rng.integers(CLASS_COUNT, size=(3000, 1), dtype=np.uint8)
        pixels = rng.integers(30, size=(len(labels), 3 * 32 * 32), dtype=np.uint8) + 25 * labels
        np.hstack([labels, pixels]).tofile(directory / f"{name}.bin")


def write_images(directory: Path, rng: np.random.Generator) -> None:
    """JPEG files of 300 x 224 pixels, whose brightness depends on the label."""
    for split, image_count in {"train": 40, "val": 15}.items():
        for label in range(CLASS_COUNT):
            (class_directory := directory / split / f"n{label}").mkdir(parents=True)
            for index in range(image_count):
                pixels = rng.integers(120, size=(56, 75, 3), dtype=np.uint8) + 15 * label
                Image.fromarray(pixels).resize((300, 224)).save(class_directory / f"{index}.jpg")


def write_text(directory: Path, rng: np.random.Generator) -> None:
    """Zipf-distributed tokens. The test split has every type, as WikiText-2's vocabulary does."""
    splits = {
        "train": sample_zipf(rng, WIKITEXT_TYPE_COUNT, 36_718 * WIKITEXT_LINE_LENGTH),
        "valid": sample_zipf(rng, WIKITEXT_TYPE_COUNT, 300 * WIKITEXT_LINE_LENGTH),
    }
    for split, tokens in splits.items():
        lines = tokens.reshape(-1, WIKITEXT_LINE_LENGTH).tolist()
        text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
        (directory / f"wiki.{split}.tokens").write_text(text)
    all_types = " ".join(map(str, range(WIKITEXT_TYPE_COUNT)))
    (directory / "wiki.test.tokens").write_text(f"{all_types}\n")


def write_parallel_text(directory: Path, rng: np.random.Generator) -> None:
    """Sentences of about 25 Zipf-distributed tokens. Each target token translates one source's."""
    type_count = 20_000
    letters = rng.integers(ord("a"), ord("z") + 1, size=(2, type_count, 5), dtype=np.uint8)
    vocabularies = letters.view("S5")[..., 0].astype(str)
    for split, pair_count in {"train": 10_000, "val": 100, "test": 100}.items():
        lengths = rng.gamma(4, 6, pair_count).astype(int).clip(2, 70)
        sentences = np.split(sample_zipf(rng, type_count, lengths.sum()), lengths.cumsum()[:-1])
        for language, vocabulary in zip(("en", "de"), vocabularies, strict=True):
            text = "".join(" ".join(vocabulary[tokens]) + "\n" for tokens in sentences)
            (directory / f"{split}.{language}").write_text(text)


def sample_zipf(rng: np.random.Generator, type_count: int, token_count: int) -> NDArray[np.int64]:
    weights = 1 / np.arange(1, type_count + 1)
    return rng.choice(type_count, token_count, p=weights / weights.sum())


WRITERS: dict[str, Callable[[Path, np.random.Generator], None]] = {
    "cifar10": write_cifar,
    "imagenet-sample": write_images,
    "wikitext2": write_text,
    "wmt-en-de": write_parallel_text,
    "multi30k": write_parallel_text,
}


def complete_datasets(source: Path, destination: Path) -> list[str]:
    """Link the datasets of `source` into `destination`. Generate the rest; return their names."""
    destination.mkdir()
    missing = [name for name in WRITERS if not (source / name).is_dir()]
    for name, write in WRITERS.items():
        if name in missing:
            (destination / name).mkdir()
            write(destination / name, np.random.default_rng(0))
        else:
            (destination / name).symlink_to((source / name).resolve())
    return missing
