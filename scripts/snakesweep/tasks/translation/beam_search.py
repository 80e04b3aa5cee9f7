"""Batched beam search that decodes one token per step from the decoder's cached state."""

import torch
from torch import Tensor

from snakesweep.tasks.data.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from snakesweep.tasks.translation.translator import DecoderState, TranslationModel


def compute_length_penalty(length: Tensor | int) -> Tensor:
    return ((5 + torch.as_tensor(length)) / 6) ** 0.6


@torch.no_grad()
def run_beam_search(
    model: TranslationModel,
    source: Tensor,
    max_lengths: Tensor,
    beam_size: int,
    vocabulary_size: int,
) -> Tensor:
    """Return the best translation of each source sentence, padded with `PAD_ID`.

    `max_lengths` limits each translation's tokens, including EOS. Only token ids below
    `vocabulary_size` are used, since a small corpus may not fill the model's vocabulary.
    """
    device, max_length = source.device, int(max_lengths.max())
    translations = source.new_full((len(source), max_length), PAD_ID)
    # Each of these has a row for every sentence that is still being searched.
    sentence_indices, memory = torch.arange(len(source), device=device), model.encode(source)
    best_scores = torch.full((len(source),), -torch.inf, device=device)
    finished_counts = torch.zeros_like(max_lengths)
    scores = torch.zeros(len(source), 1, device=device)  # initially one hypothesis each
    # These have a row for every hypothesis.
    prefixes = source.new_full((len(source), 1), BOS_ID)
    state: DecoderState = []
    for length in range(1, max_length + 1):
        features, state = model.decode(prefixes[:, -1:], memory, state)
        log_probs = model.output(features[:, 0]).float().log_softmax(dim=1)[:, :vocabulary_size]
        log_probs[:, [PAD_ID, UNK_ID, BOS_ID]] = -torch.inf
        candidate_scores = scores[..., None] + log_probs.view(*scores.shape, vocabulary_size)
        first_rows = torch.arange(len(scores), device=device) * scores.shape[1]
        eos_scores = candidate_scores[..., EOS_ID].clone()
        candidate_scores[..., EOS_ID] = -torch.inf
        hypothesis_count = min(beam_size, candidate_scores[0].numel())
        scores, candidate_indices = candidate_scores.flatten(1).topk(hypothesis_count)

        # A hypothesis finishes if its EOS score is within the beam, or at the length limit.
        is_at_limit = max_lengths == length
        is_in_beam = eos_scores >= scores[:, -1:]
        is_finished = (is_in_beam | is_at_limit[:, None]) & eos_scores.isfinite()
        final_scores = (eos_scores / compute_length_penalty(length)).flatten()
        final_scores = (final_scores + model.compute_coverage_penalty(state)).view_as(eos_scores)
        top_scores, top_indices = final_scores.masked_fill(~is_finished, -torch.inf).max(dim=1)
        translations[sentence_indices, : length - 1] = torch.where(
            (top_scores > best_scores)[:, None],
            prefixes[first_rows + top_indices, 1:],
            translations[sentence_indices, : length - 1],
        )
        best_scores = torch.maximum(best_scores, top_scores)
        finished_counts = finished_counts + is_finished.sum(dim=1)

        can_improve = scores[:, 0] / compute_length_penalty(max_lengths) > best_scores
        is_active = can_improve & (finished_counts < beam_size) & ~is_at_limit
        active_indices = is_active.nonzero()[:, 0]
        if not len(active_indices):
            break
        parent_rows = first_rows[:, None] + candidate_indices // vocabulary_size
        parent_rows = parent_rows[active_indices].flatten()
        next_tokens = (candidate_indices % vocabulary_size)[active_indices].view(-1, 1)
        prefixes = torch.cat([prefixes[parent_rows], next_tokens], dim=1)
        state = [tensor[parent_rows] for tensor in state]
        if len(active_indices) < len(sentence_indices):
            memory = [tensor[active_indices] for tensor in memory]
            sentence_indices, max_lengths, best_scores, finished_counts, scores = (
                tensor[active_indices]
                for tensor in (sentence_indices, max_lengths, best_scores, finished_counts, scores)
            )
    return translations
