"""MLBench task 4a: GNMT (Wu et al., 2016), in the four-layer form that MLPerf uses."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from snakesweep.tasks.data.special_tokens import PAD_ID
from snakesweep.tasks.recipes import GnmtRecipe, TranslationRecipe
from snakesweep.tasks.training.fit import run_training
from snakesweep.tasks.translation.task import TranslationWorkload
from snakesweep.tasks.translation.translator import DecoderState, EncoderMemory, TranslationModel
from snakesweep.tasks.trial import TrialProtocol

HIDDEN_SIZES = {"official": 1024, "small": 128}
LAYER_COUNT = 4
FIRST_RESIDUAL_LAYER_INDEX = 2  # the third layer
COVERAGE_PENALTY = 0.1


def train(config: Mapping[str, Any], trial: TrialProtocol) -> dict[str, Any]:
    return run_training(
        partial(TranslationWorkload, build=Gnmt), GnmtRecipe.from_config(config), trial
    )


class Gnmt(TranslationModel):
    """An LSTM encoder and decoder with additive attention. Submodule names are checkpoint keys.

    The decoder state is the cumulative attention of each source token, then each layer's hidden and
    cell vectors.
    """

    def __init__(self, recipe: TranslationRecipe) -> None:
        super().__init__()
        width = HIDDEN_SIZES[recipe.size]
        lstm = partial(Lstm, width=width, dropout=recipe.dropout)
        self.embedding = nn.Embedding(recipe.vocabulary, width, padding_idx=PAD_ID)
        self.backwards = lstm(width)
        self.encoder = nn.ModuleList(
            lstm(2 * width if index == 1 else width) for index in range(LAYER_COUNT)
        )
        self.decoder = nn.ModuleList(
            lstm(2 * width if index else width) for index in range(LAYER_COUNT)
        )
        self.attention = AdditiveAttention(width)
        self.output = nn.Linear(width, recipe.vocabulary)
        # The range grows as the width shrinks, or a narrow model's activations would vanish.
        bound = 0.1 * (HIDDEN_SIZES["official"] / width) ** 0.5
        for name, parameter in self.named_parameters():
            if "bias_hh" in name:
                nn.init.zeros_(parameter)
            elif parameter is not self.attention.gain and parameter is not self.attention.bias:
                nn.init.uniform_(parameter, -bound, bound)

    def encode(self, source: Tensor) -> EncoderMemory:
        mask, x = source != PAD_ID, self.embedding(source)
        # Reversing each sentence within its length avoids packing, which synchronizes the GPU.
        positions = torch.arange(source.shape[1], device=source.device)
        reversed_positions = torch.where(
            mask, mask.sum(dim=1, keepdim=True) - 1 - positions, positions
        )[..., None]
        backward_output, _ = self.backwards(x.take_along_dim(reversed_positions, dim=1), [])
        for index, layer in enumerate(self.encoder):
            y, _ = layer(x, [])
            if index == 0:
                y = torch.cat([y, backward_output.take_along_dim(reversed_positions, dim=1)], dim=2)
            x = x + y if index >= FIRST_RESIDUAL_LAYER_INDEX else y
        return [mask, self.attention.key(x), x]

    def decode(
        self, tokens: Tensor, memory: EncoderMemory, state: DecoderState
    ) -> tuple[Tensor, DecoderState]:
        x, next_state = self.decoder[0](self.embedding(tokens), state[1:3])
        context, attention_weights = self.attention(x, *memory)
        for index, layer in enumerate(self.decoder[1:], start=1):
            y, layer_state = layer(
                torch.cat([x, context], dim=2), state[2 * index + 1 : 2 * index + 3]
            )
            x = x + y if index >= FIRST_RESIDUAL_LAYER_INDEX else y
            next_state += layer_state
        # Padding starts with full coverage, so it adds no penalty.
        coverage = state[0] if state else ~memory[0].repeat_interleave(len(x) // len(memory[0]), 0)
        return x, [coverage + attention_weights.sum(dim=1), *next_state]

    def compute_coverage_penalty(self, state: DecoderState) -> Tensor:
        return COVERAGE_PENALTY * state[0].clamp(1e-12, 1).log().sum(dim=1)


class Lstm(nn.Module):
    """One LSTM layer with input dropout, whose state has one row per hypothesis."""

    def __init__(self, input_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.lstm = nn.Dropout(dropout), nn.LSTM(input_width, width, batch_first=True)

    def forward(self, x: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState]:
        y, next_state = self.lstm(
            self.dropout(x), tuple(vectors[None] for vectors in state) or None
        )
        return y, [vectors[0] for vectors in next_state]


class AdditiveAttention(nn.Module):
    """Normalized Bahdanau attention. The score vector is `gain` times the unit `direction`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.direction = nn.Parameter(torch.empty(width))
        self.gain = nn.Parameter(torch.tensor([width**-0.5]))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, mask: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """Return the context vector and the attention weights for each position of `x`."""
        queries = (self.query(x) + self.bias).to(keys.dtype).view(len(keys), -1, 1, x.shape[2])
        vector = self.gain * functional.normalize(self.direction, dim=0)
        scores = (queries + keys[:, None]).tanh() @ vector
        weights = scores.float().masked_fill(~mask[:, None], -torch.inf).softmax(dim=2)
        return (weights @ values).view(x.shape), weights.view(*x.shape[:2], -1)
