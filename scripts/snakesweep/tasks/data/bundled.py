"""Writes two small datasets that come with scikit-learn and need no download."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer, load_digits

from snakesweep.tasks.data.array_store import ArrayStoreWriter


def write_digits(writer: ArrayStoreWriter) -> None:
    bunch = load_digits()
    train_pixels = bunch.images[~_create_test_mask(bunch.target)]
    # Flipping invalidates a digit, and the images are only 8 pixels wide.
    writer.metadata |= {
        "mean": [train_pixels.mean()],
        "std": [train_pixels.std()],
        "max_shift": 1,
        "flip": False,
    }
    _write_splits(writer, bunch.images[..., None].astype(np.uint8), bunch.target.astype(np.int64))


def write_breast_cancer(writer: ArrayStoreWriter) -> None:
    bunch = load_breast_cancer()
    train_inputs = bunch.data[~_create_test_mask(bunch.target)]
    standardized = (bunch.data - train_inputs.mean(axis=0)) / train_inputs.std(axis=0)
    writer.metadata["features"] = train_inputs.shape[1]
    _write_splits(writer, standardized.astype(np.float32), bunch.target.astype(np.float32))


# By dataset name. The keys are stored data, and match `discovery.BUNDLED_DATASETS`.
DATASET_WRITERS = {"digits": write_digits, "breast_cancer": write_breast_cancer}


def _create_test_mask(labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Select every fifth example, since neither dataset has an official test split."""
    return np.resize([True, False, False, False, False], len(labels))


def _write_splits(writer: ArrayStoreWriter, inputs: NDArray[Any], labels: NDArray[Any]) -> None:
    for split, mask in {
        "train": ~_create_test_mask(labels),
        "test": _create_test_mask(labels),
    }.items():
        writer.append_rows(split, inputs=inputs[mask], labels=labels[mask])
