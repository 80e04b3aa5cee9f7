"""MLBench task 4b: the big Transformer (Vaswani et al., 2017), normalized before each sublayer."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from snakesweep.tasks.data.special_tokens import PAD_ID
from snakesweep.tasks.recipes import TransformerRecipe, TranslationRecipe
from snakesweep.tasks.training.fit import run_training
from snakesweep.tasks.translation.task import TranslationWorkload
from snakesweep.tasks.translation.translator import DecoderState, EncoderMemory, TranslationModel
from snakesweep.tasks.trial import TrialProtocol


class TransformerDimensions(NamedTuple):
    """The sizes that define a Transformer. `layer_count` applies to encoder and decoder each."""

    layer_count: int
    width: int
    head_count: int
    feed_forward_width: int


MODEL_DIMENSIONS = {
    "official": TransformerDimensions(6, 1024, 16, 4096),
    "small": TransformerDimensions(2, 128, 4, 512),
}


def train(config: Mapping[str, Any], trial: TrialProtocol) -> dict[str, Any]:
    return run_training(
        partial(TranslationWorkload, build=Transformer),
        TransformerRecipe.from_config(config),
        trial,
    )


class Transformer(TranslationModel):
    """An encoder-decoder Transformer with tied embeddings. Submodule names are checkpoint keys.

    The decoder state is each layer's self-attention keys and values. The encoder memory is the
    source mask, then each layer's cross-attention keys and values.
    """

    def __init__(self, recipe: TranslationRecipe) -> None:
        super().__init__()
        dimensions, self.dropout = MODEL_DIMENSIONS[recipe.size], nn.Dropout(recipe.dropout)
        self.encoder, self.decoder = (
            nn.ModuleList(
                TransformerLayer(dimensions, recipe.dropout, is_decoder)
                for _ in range(dimensions.layer_count)
            )
            for is_decoder in (False, True)
        )
        self.encoder_norm, self.decoder_norm = (
            nn.LayerNorm(dimensions.width),
            nn.LayerNorm(dimensions.width),
        )
        self.output = nn.Linear(
            dimensions.width, recipe.vocabulary, bias=False
        )  # also the embedding
        nn.init.normal_(self.output.weight, std=dimensions.width**-0.5)
        nn.init.zeros_(self.output.weight[PAD_ID])

    def encode(self, source: Tensor) -> EncoderMemory:
        x, mask = self._embed_tokens(source, start=0), (source != PAD_ID)[:, None, None]
        for layer in self.encoder:
            x, _ = layer(x, mask)
        x = self.encoder_norm(x)
        layers: Any = self.decoder
        return [
            mask,
            *(tensor for layer in layers for tensor in layer.across.project_keys_and_values(x)),
        ]

    def decode(
        self, tokens: Tensor, memory: EncoderMemory, state: DecoderState
    ) -> tuple[Tensor, DecoderState]:
        mask, *source_keys_and_values = memory
        x, next_state = self._embed_tokens(tokens, start=state[0].shape[2] if state else 0), []
        for index, layer in enumerate(self.decoder):
            layer_slice = slice(2 * index, 2 * index + 2)
            x, keys_and_values = layer(
                x, mask, state[layer_slice], source_keys_and_values[layer_slice]
            )
            next_state += keys_and_values
        return self.decoder_norm(x), next_state

    def _embed_tokens(self, tokens: Tensor, start: int) -> Tensor:
        width, device = self.output.in_features, tokens.device
        frequencies = torch.logspace(0, -4, width // 2, device=device)
        angles = torch.arange(start, start + tokens.shape[1], device=device)[:, None] * frequencies
        embeddings = functional.embedding(tokens, self.output.weight, PAD_ID) * math.sqrt(width)
        embedded: Tensor = self.dropout(embeddings + torch.cat([angles.sin(), angles.cos()], dim=1))
        return embedded


class TransformerLayer(nn.Module):
    """An encoder or decoder layer. `within` is self-attention, and `across` is cross-attention."""

    def __init__(self, dimensions: TransformerDimensions, dropout: float, is_decoder: bool) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.within = MultiHeadAttention(dimensions, dropout)
        self.across = MultiHeadAttention(dimensions, dropout) if is_decoder else None
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dimensions.width),
            _create_linear(dimensions.width, dimensions.feed_forward_width, bias=True),
            nn.ReLU(),
            nn.Dropout(dropout),
            _create_linear(dimensions.feed_forward_width, dimensions.width, bias=True),
        )

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        past: DecoderState | None = None,
        source: EncoderMemory | None = None,
    ) -> tuple[Tensor, DecoderState]:
        normalized = self.within.norm(x)
        keys_and_values = self.within.project_keys_and_values(normalized)
        if past:
            keys_and_values = [
                torch.cat(pair, dim=2) for pair in zip(past, keys_and_values, strict=True)
            ]
        if self.across is None:
            x = x + self.dropout(self.within(normalized, keys_and_values, mask))
        else:
            x = x + self.dropout(self.within(normalized, keys_and_values, is_causal=not past))
            x = x + self.dropout(self.across(self.across.norm(x), source, mask))
        return x + self.dropout(self.feed_forward(x)), keys_and_values


class MultiHeadAttention(nn.Module):
    """Attention over precomputed keys and values. `join` is the output projection."""

    def __init__(self, dimensions: TransformerDimensions, dropout: float) -> None:
        super().__init__()
        self.head_count, self.dropout = dimensions.head_count, dropout
        self.norm = nn.LayerNorm(dimensions.width)
        self.query, self.key, self.value, self.join = (
            _create_linear(dimensions.width, dimensions.width, bias=False) for _ in range(4)
        )

    def project_keys_and_values(self, x: Tensor) -> list[Tensor]:
        return [self._split_heads(self.key(x)), self._split_heads(self.value(x))]

    def forward(
        self,
        x: Tensor,
        keys_and_values: list[Tensor],
        mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        keys, values = keys_and_values
        queries = self._split_heads(self.query(x).view(len(keys), -1, x.shape[2]))
        context = functional.scaled_dot_product_attention(
            queries, keys, values, mask, self.dropout if self.training else 0.0, is_causal
        )
        output: Tensor = self.join(context.transpose(1, 2).reshape(x.shape))
        return output

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.head_count, -1).transpose(1, 2)


def _create_linear(input_width: int, output_width: int, bias: bool) -> nn.Linear:
    linear = nn.Linear(input_width, output_width, bias)
    nn.init.xavier_uniform_(linear.weight)
    if bias:
        nn.init.zeros_(linear.bias)
    return linear
