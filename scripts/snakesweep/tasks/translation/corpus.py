"""Sentence pairs in buckets of similar length, which minimizes padding."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snakesweep.tasks.data.array_store import ArrayStore
from snakesweep.tasks.data.special_tokens import PAD_ID

RowIndices = NDArray[np.int64]


class SentencePairBatch(NamedTuple):
    """Padded token ids of shape (sentence, token) for both languages."""

    source: Tensor
    target: Tensor


class TokenizedSentences:
    """The sentences of one split in one language. The tokens stay memory-mapped."""

    def __init__(self, data: ArrayStore, name: str) -> None:
        self.tokens, self.lengths = data[f"{name}_pieces"], data[f"{name}_lengths"]
        self.offsets = self.lengths.cumsum(dtype=np.int64) - self.lengths

    def get_padded_batch(self, rows: RowIndices) -> Tensor:
        lengths = self.lengths[rows, None]
        positions = np.arange(lengths.max())
        tokens = self.tokens.take(self.offsets[rows, None] + positions, mode="clip")
        return torch.from_numpy(np.where(positions < lengths, tokens, PAD_ID).astype(np.int64))


class ParallelCorpus:
    """The source and target sentences of one split."""

    def __init__(self, data: ArrayStore, split: str) -> None:
        self.source = TokenizedSentences(data, f"{split}_source")
        self.target = TokenizedSentences(data, f"{split}_target")
        self.pair_lengths = np.maximum(self.source.lengths, self.target.lengths)

    def load_batch(self, rows: RowIndices, device: str) -> SentencePairBatch:
        sides = self.source.get_padded_batch(rows), self.target.get_padded_batch(rows)
        if device != "cpu":  # a blocking copy would wait for all queued GPU work
            return SentencePairBatch(
                *(side.pin_memory().to(device, non_blocking=True) for side in sides)
            )
        return SentencePairBatch(*sides)

    def sort_by_length(self, rows: RowIndices) -> RowIndices:
        """Sort `rows` stably by pair length, so that shuffled rows yield different buckets."""
        return rows[np.argsort(self.pair_lengths[rows], kind="stable")]


def find_bucket_boundaries(lengths: NDArray[np.integer], max_tokens: int) -> list[int]:
    """Return the indices that split ascending `lengths` into padded buckets of `max_tokens`."""
    boundaries = [0]
    while boundaries[-1] < len(lengths):
        next_lengths = lengths[boundaries[-1] : boundaries[-1] + max_tokens]
        padded_sizes = np.arange(1, len(next_lengths) + 1) * next_lengths
        row_count = max(1, int((padded_sizes <= max_tokens).sum()))
        boundaries.append(boundaries[-1] + row_count)
    return boundaries[1:-1]
