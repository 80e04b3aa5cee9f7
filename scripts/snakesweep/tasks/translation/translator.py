"""The interface that training and beam search require of a translation model."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from snakesweep.tasks.data.special_tokens import BOS_ID, PAD_ID
from snakesweep.tasks.token_loss import IGNORE_INDEX, compute_token_loss

EncoderMemory = list[Tensor]  # each tensor has one row per source sentence
DecoderState = list[Tensor]  # each tensor has one row per hypothesis


class TranslationModel(nn.Module, ABC):
    """An encoder-decoder model that supports incremental decoding."""

    output: nn.Linear

    @abstractmethod
    def encode(self, source: Tensor) -> EncoderMemory:
        """Encode `source`, which has shape (sentence, token) and is padded on the right."""

    @abstractmethod
    def decode(
        self, tokens: Tensor, memory: EncoderMemory, state: DecoderState
    ) -> tuple[Tensor, DecoderState]:
        """Return the features that predict the successor of each of `tokens`, and the new state.

        An empty `state` starts decoding. With any other, `tokens` has one column. The hypotheses of
        a sentence are in adjacent rows, and share that sentence's row of `memory`.
        """

    def compute_coverage_penalty(self, state: DecoderState) -> Tensor | float:
        """Return the term, at most 0, to add to the score of a hypothesis that ends at `state`."""
        return 0.0

    def forward(self, source: Tensor, target: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the loss, summed over the tokens of `target`."""
        decoder_input = nn.functional.pad(target[:, :-1], (1, 0), value=BOS_ID)
        features, _ = self.decode(decoder_input, self.encode(source), [])
        labels = target.masked_fill(target == PAD_ID, IGNORE_INDEX).flatten()
        weight, bias = self.output.weight, self.output.bias
        return compute_token_loss(features.flatten(0, 1), weight, bias, labels, smoothing)
