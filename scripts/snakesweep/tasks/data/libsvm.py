"""Converts two-class LIBSVM files block by block, in bounded memory."""

import io
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_svmlight_file

from snakesweep.exceptions import DataError
from snakesweep.tasks.data.array_store import ArrayStoreWriter
from snakesweep.tasks.data.discovery import SplitFiles
from snakesweep.tasks.data.text_files import read_line_blocks

MAX_FEATURES = 100_000_000
# A value takes twice the space in sparse storage, and is slower to read.
MIN_DENSITY_FOR_DENSE_STORAGE = 1 / 3
MIN_ROWS_FOR_TRUNCATION_CHECK = 20
MAX_DENSE_BLOCK_VALUES = 4_000_000

Block = tuple[Any, NDArray[np.float64]]  # sparse features, and labels


def convert_files(files: SplitFiles, writer: ArrayStoreWriter) -> None:
    """Write dense or CSR arrays. The training file determines the columns of both splits.

    A test file's highest feature index may be lower or higher than the training file's.
    """
    [train] = files["train"]
    # Parsed blocks are cached on disk, since parsing them twice is slow.
    with tempfile.TemporaryFile(dir=writer.directory) as block_cache:
        statistics = LibsvmStatistics(train)
        for block in _read_blocks(train):
            statistics.add_block(block)
            pickle.dump(block, block_cache)
        statistics.validate_counts()
        block_cache.seek(0)
        statistics.write_split(
            writer,
            "train",
            train,
            (pickle.load(block_cache) for _ in range(statistics.block_count)),
        )
    for test in files.get("test", []):
        statistics.write_split(writer, "test", test, _read_blocks(test))
    writer.metadata["features"] = statistics.feature_count


class LibsvmStatistics:
    """The labels, index range and density of a training file, accumulated over its blocks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.classes: set[float] = set()
        self.first_index = 1
        self.block_count = self.row_count = self.nonzero_count = self.index_limit = 0

    @property
    def feature_count(self) -> int:
        return self.index_limit - self.first_index

    def add_block(self, block: Block) -> None:
        features, labels = block
        self.classes.update(labels.tolist())
        if len(self.classes) > 2:
            examples = ", ".join(f"{label:g}" for label in sorted(self.classes)[:3])
            raise DataError(
                f"{self.path} has over two distinct labels ({examples}). logreg needs two."
            )
        self.first_index = min(self.first_index, int(features.indices.min(initial=1)))
        self.index_limit = max(self.index_limit, features.shape[1])
        self.block_count += 1
        self.row_count += len(labels)
        self.nonzero_count += features.nnz

    def validate_counts(self) -> None:
        if len(self.classes) < 2:
            raise DataError(f"{self.path} has only one label. logreg needs two.")
        if not self.nonzero_count:
            raise DataError(f"{self.path} has labels but no features.")
        if self.feature_count > MAX_FEATURES:
            raise DataError(
                f"{self.path} has {self.feature_count:,} features. The limit is {MAX_FEATURES:,}."
            )

    def write_split(
        self, writer: ArrayStoreWriter, split: str, path: Path, blocks: Iterator[Block]
    ) -> None:
        """Write `blocks`, read from `path`, with the training file's columns and storage layout."""
        min_nonzero_count = MIN_DENSITY_FOR_DENSE_STORAGE * self.row_count * self.feature_count
        is_dense = self.nonzero_count >= min_nonzero_count
        value_count = 0
        if not is_dense:
            writer.append_rows(split, starts=np.zeros(1, np.int64))
        for features, labels in blocks:
            if unknown := set(labels.tolist()) - self.classes:
                raise DataError(f"{path} has the label {min(unknown):g}, which {self.path} lacks.")
            writer.append_rows(split, labels=(labels == max(self.classes)).astype(np.float32))
            features.resize(len(labels), self.index_limit)
            inputs = features[:, self.first_index :]
            if is_dense:
                chunk_row_count = max(1, MAX_DENSE_BLOCK_VALUES // self.feature_count)
                for start in range(0, len(labels), chunk_row_count):
                    writer.append_rows(
                        split, inputs=inputs[start : start + chunk_row_count].toarray()
                    )
            else:
                row_ends = inputs.indptr[1:].astype(np.int64) + value_count
                value_count += inputs.nnz
                columns = inputs.indices.astype(np.int32)
                writer.append_rows(split, starts=row_ends, columns=columns, values=inputs.data)


def _read_blocks(path: Path) -> Iterator[Block]:
    line_offset = row_count = 0
    for lines in read_line_blocks(path):
        try:
            features, labels = _parse_lines(lines)
        except (ValueError, OverflowError):
            raise _locate_parse_error(path, lines, line_offset) from None
        lengths = np.diff(features.indptr)
        # A complete file may also lack a final newline, but rarely ends with its shortest row.
        may_be_truncated = (
            not lines[-1].endswith("\n") and len(lengths) > MIN_ROWS_FOR_TRUNCATION_CHECK
        )
        if may_be_truncated and lengths[-1] < lengths[:-1].min():
            raise DataError(f"{path} is truncated in its last line. If not, end it with a newline.")
        line_offset += len(lines)
        row_count += len(labels)
        yield features, labels
    if not row_count:
        raise DataError(f"{path} has no examples.")


def _parse_lines(lines: list[str]) -> Block:
    text = io.BytesIO("".join(lines).encode())
    features, labels = load_svmlight_file(text, dtype=np.float32, zero_based=True)
    if not (np.isfinite(features.data).all() and np.isfinite(labels).all()):
        raise ValueError("a value is NaN or infinite")
    return features, labels


def _locate_parse_error(path: Path, lines: list[str], line_offset: int) -> DataError:
    """Find the first invalid line by bisection, since scikit-learn does not report it."""
    while True:
        first_half = lines[: (len(lines) + 1) // 2]
        try:
            _parse_lines(first_half)
        except (ValueError, OverflowError) as error:
            if len(first_half) == 1:
                location = f"{path}:{line_offset + 1}"
                return DataError(f"{location}: expected `label index:value ...` ({error}).")
            lines = first_half
        else:
            lines, line_offset = lines[len(first_half) :], line_offset + len(first_half)
