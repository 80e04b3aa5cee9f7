"""Translation tests that train a model."""

import itertools

import pytest
import torch

from helpers.builtin_tasks import (
    TOY_VOCABULARY,
    BuiltinTrial,
    write_toy_translations,
)
from helpers.translation import SOURCES, TOKEN_IDS, create_tiny_model
from snakesweep.tasks.data.special_tokens import BOS_ID, EOS_ID, PAD_ID
from snakesweep.tasks.translation.beam_search import run_beam_search
from snakesweep.tasks.translation.gnmt import Gnmt
from snakesweep.tasks.translation.transformer import Transformer


@pytest.fixture(params=[Gnmt, Transformer])
def model(request):
    return create_tiny_model(request.param)


def score_translation(model, source, tokens):
    """Score one complete translation without padding, batching or cached state."""
    memory = model.encode(source[source != PAD_ID][None])
    features, state = model.decode(torch.tensor([[BOS_ID, *tokens]]), memory, [])
    log_probs = model.output(features[0]).log_softmax(dim=1)[
        range(len(tokens) + 1), [*tokens, EOS_ID]
    ]
    return float(
        log_probs.sum() / ((6 + len(tokens)) / 6) ** 0.6 + model.compute_coverage_penalty(state)
    )


def test_beam_search_exhaustive_beam_finds_best_translation(model):
    """Train on two targets per source, since otherwise the empty translation always scores best."""
    targets = torch.tensor(
        [[4, 5, 6], [6, 6, EOS_ID], [5, EOS_ID, PAD_ID], [4, 6, EOS_ID], [6, 5, 5], [5, 4, 4]]
    )
    targets = torch.cat([targets, torch.where(targets[:, 2:] > EOS_ID, EOS_ID, PAD_ID)], dim=1)
    optimizer = torch.optim.Adam(model.requires_grad_().parameters(), lr=1e-3)
    for _ in range(25):
        optimizer.zero_grad()
        model(SOURCES.repeat(2, 1), targets).backward()
        optimizer.step()
    model.requires_grad_(False)
    max_lengths = [4, 3, 4]
    translations = run_beam_search(
        model, SOURCES, torch.tensor(max_lengths), beam_size=81, vocabulary_size=7
    )
    assert translations[:, 1].any()
    for source, max_length, translation in zip(
        SOURCES, max_lengths, translations.tolist(), strict=True
    ):
        candidates = (
            p for length in range(max_length) for p in itertools.product(TOKEN_IDS, repeat=length)
        )
        best = max(candidates, key=lambda tokens: score_translation(model, source, tokens))
        assert translation == [*best, *[PAD_ID] * (4 - len(best))]


def test_training_fractional_eval_every_evaluates_within_epoch(project):
    config = {"size": "small", "vocabulary": TOY_VOCABULARY, "batch_size": 2, "beam": 1}
    run = BuiltinTrial(
        "gnmt", write_toy_translations(train=20, val=1), epochs=2, eval_every=0.3, **config
    )
    run.train()
    assert [step for step, _ in run.curves["val_bleu"]] == [0.3, 0.6, 0.9, 1, 1.3, 1.6, 1.9, 2]
