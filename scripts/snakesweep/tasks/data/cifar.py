"""Converts CIFAR-10's binary format: a label byte, then 32 x 32 pixels for each of 3 colors."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from snakesweep.exceptions import DataError
from snakesweep.tasks.data.array_store import ArrayStoreWriter
from snakesweep.tasks.data.discovery import SplitFiles

RECORD_BYTES = 1 + 3 * 32 * 32
MEAN = (0.4914, 0.4822, 0.4465)
STD = (0.2023, 0.1994, 0.2010)


def convert_files(files: SplitFiles, writer: ArrayStoreWriter) -> None:
    writer.metadata |= {"mean": [255 * x for x in MEAN], "std": [255 * x for x in STD]}
    writer.metadata |= {"max_shift": 4, "flip": True}
    for split, paths in files.items():
        for records in map(_read_records, paths):
            images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            writer.append_rows(split, inputs=images, labels=records[:, 0].astype(np.int64))


def _read_records(path: Path) -> NDArray[np.uint8]:
    data = np.fromfile(path, dtype=np.uint8)
    if not data.size or data.size % RECORD_BYTES:
        raise DataError(
            f"{path} is truncated or is not CIFAR-10: its {data.size:,} bytes are not a "
            f"multiple of the record size, {RECORD_BYTES:,} bytes."
        )
    records = data.reshape(-1, RECORD_BYTES)
    if records[:, 0].max() > 9:
        raise DataError(f"{path} is not CIFAR-10: it has the label {records[:, 0].max()}.")
    return records
