"""Decoding, batching and scoring of the translation tasks."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers.builtin_tasks import (
    TOY_VOCABULARY,
    prepare_array_store,
    write_toy_translations,
)
from helpers.translation import SOURCES, TOKEN_IDS, create_tiny_model
from snakesweep.tasks.data.special_tokens import PAD_ID
from snakesweep.tasks.recipes import GnmtRecipe
from snakesweep.tasks.translation.beam_search import run_beam_search
from snakesweep.tasks.translation.corpus import find_bucket_boundaries
from snakesweep.tasks.translation.gnmt import Gnmt
from snakesweep.tasks.translation.task import TranslationWorkload
from snakesweep.tasks.translation.transformer import Transformer


@pytest.fixture(params=[Gnmt, Transformer])
def model(request):
    return create_tiny_model(request.param)


def test_decode_cached_padded_steps_match_full_pass(model):
    tokens = torch.randint(4, 8, (6, 4))
    memory, state, steps = model.encode(SOURCES), [], []
    for position in range(4):
        features, state = model.decode(tokens[:, position, None], memory, state)
        steps.append(features)
    for row, stepwise in enumerate(torch.cat(steps, dim=1)):
        source = SOURCES[row // 2]
        full_pass, _ = model.decode(
            tokens[None, row], model.encode(source[source != PAD_ID][None]), []
        )
        torch.testing.assert_close(stepwise, full_pass[0], atol=1e-4, rtol=1e-4)


def test_gnmt_coverage_below_one_is_penalized():
    model = Gnmt(GnmtRecipe(size="small", vocabulary=8)).eval().requires_grad_(False)
    model.attention.gain.zero_()  # so that it attends to all tokens equally
    _, state = model.decode(torch.full((3, 3), 4), model.encode(SOURCES), [])
    assert model.compute_coverage_penalty(state).tolist() == pytest.approx(
        [0.1 * 5 * np.log(3 / 5), 0, 0], abs=1e-6
    )


@pytest.mark.parametrize("beam_size", [1, 4])
def test_beam_search_batched_matches_unbatched(model, beam_size):
    max_lengths = torch.tensor([9, 4, 7])
    batched = run_beam_search(model, SOURCES, max_lengths, beam_size, vocabulary_size=7)
    assert set(batched.flatten().tolist()) <= {PAD_ID, *TOKEN_IDS}
    for source, max_length, translation in zip(SOURCES, max_lengths, batched, strict=True):
        [unbatched] = run_beam_search(
            model, source[source != PAD_ID][None], max_length[None], beam_size, vocabulary_size=7
        )
        assert unbatched.tolist() == translation[:max_length].tolist()


@given(st.lists(st.integers(1, 30), min_size=1, max_size=60).map(sorted), st.integers(1, 100))
def test_buckets_any_lengths_are_maximal_within_max_tokens(lengths, max_tokens):
    buckets = np.split(np.array(lengths), find_bucket_boundaries(np.array(lengths), max_tokens))
    assert all(len(b) == 1 or 0 < len(b) * b.max() <= max_tokens for b in buckets)
    assert all((len(b) + 1) * after[0] > max_tokens for b, after in itertools.pairwise(buckets))


def create_workload(rank=0, size=1, **config):
    recipe = GnmtRecipe.from_config({"size": "small", "vocabulary": TOY_VOCABULARY} | config)
    trial = SimpleNamespace(device="cpu", group=SimpleNamespace(rank=rank, size=size))
    return TranslationWorkload(recipe, trial, Gnmt)


@pytest.mark.parametrize("ranks", [1, 3, 7])
def test_epoch_any_world_size_covers_each_pair_once_and_reshuffles(project, ranks):
    data = prepare_array_store("pairs", write_toy_translations(train=50))
    config = {"data": str(data.directory), "batch_size": 16, "micro_batches": 4}
    tasks = [create_workload(rank, ranks, **config) for rank in range(ranks)]
    first, second = ([list(task.iterate_steps(epoch, 0)) for task in tasks] for epoch in (1, 2))
    assert {len(steps) for steps in first} == {tasks[0].count_steps(1)} == {4}
    assert sum(step.loss_divisor for step in first[0]) == 50

    def list_sources(epoch):
        batches = (b for steps in epoch for s in steps if not s.is_padding for b in s.batches)
        return [row[row != PAD_ID].tolist() for batch in batches for row in batch.source]

    stored = np.split(data["train_source_pieces"], data["train_source_lengths"].cumsum()[:-1])
    assert sorted(list_sources(first)) == sorted(tokens.tolist() for tokens in stored)
    assert list_sources(first) != list_sources(second)


@pytest.mark.parametrize(("batch_size", "steps"), [(16, 30), (24, 20), (30, 16)])
def test_step_count_indivisible_batch_size_is_exact(project, batch_size, steps):
    data = str(prepare_array_store("pairs", write_toy_translations(train=480)).directory)
    assert (
        create_workload(data=data, batch_size=batch_size, micro_batches=16).count_steps(1) == steps
    )


def test_bleu_is_corpus_level_against_raw_references(project, monkeypatch):
    directory = write_toy_translations(train=30, val=0)
    # The vocabulary would normalise the ligature, and sentences' own scores average to less.
    project.write_file("toy/val.en", "one\ntwo\n")
    project.write_file("toy/val.de", "Hund Katze Vogel Haus Baum ﬁ\nrot\n")
    task = create_workload(data=str(prepare_array_store("pairs", directory).directory))
    outputs = task.tokenizer.encode(["hund Katze Vogel Haus Baum fi", "rot"])
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, outputs)), batch_first=True)
    precisions = 6 / 7 * 4 / 5 * 3 / 4 * 2 / 3
    assert task.compute_bleu(padded, "val") == pytest.approx(100 * precisions**0.25)
