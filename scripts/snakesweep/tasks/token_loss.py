"""The output layer and cross-entropy loss of a model that predicts tokens."""

import torch
from torch import Tensor
from torch.nn import functional

IGNORE_INDEX = -100  # a target that adds no loss
# Logits per chunk on a CPU. Larger tensors miss the cache and cause page faults in every step.
MAX_CPU_LOGITS = 2**22


def compute_token_loss(
    features: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float = 0.0
) -> Tensor:
    """Project `features` to logits, and return the cross-entropy summed over the rows."""
    chunk_size = len(targets) if features.is_cuda else max(1, MAX_CPU_LOGITS // len(weight))
    losses = [
        functional.cross_entropy(
            functional.linear(feature_chunk, weight, bias),
            target_chunk,
            reduction="sum",
            label_smoothing=smoothing,
        )
        for feature_chunk, target_chunk in zip(
            torch.split(features, chunk_size), torch.split(targets, chunk_size), strict=True
        )
    ]
    return torch.stack(losses).sum()
