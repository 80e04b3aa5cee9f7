"""Conversion of samples of the real datasets."""

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor

from helpers.builtin_tasks import (
    prepare_array_store,
)
from helpers.project import SHARED_DATA, needs_shared_data

pytestmark = pytest.mark.usefixtures("project")


def decode_sentences(data, name):
    tokenizer = SentencePieceProcessor(str(data.directory / "vocabulary.model"))
    tokens = np.split(data[f"{name}_pieces"], data[f"{name}_lengths"].cumsum()[:-1])
    return tokenizer.decode([each.tolist() for each in tokens])


@needs_shared_data
def test_libsvm_real_files_have_expected_shapes():
    directory = SHARED_DATA / "libsvm"
    a9a = prepare_array_store("libsvm", directory / "a9a/a9a", directory / "a9a/a9a.t")
    assert (a9a.metadata["features"], a9a["test_columns"].max() + 1) == (123, 122)
    w8a = prepare_array_store("libsvm", directory / "w8a/w8a")
    assert (w8a["train_labels"].sum(), (np.diff(w8a["train_starts"]) == 0).sum()) == (1479, 4203)
    epsilon = prepare_array_store("libsvm", directory / "epsilon-5k/epsilon_normalized.bz2")
    assert (epsilon["train_inputs"].shape, epsilon.metadata["official"]) == ((4000, 100), None)


@needs_shared_data
def test_cifar_real_files_match_published_channel_means():
    data = prepare_array_store("cifar", SHARED_DATA / "cifar10")
    assert data["train_inputs"].shape == (15_000, 32, 32, 3)
    means = data["train_inputs"][::5].mean(axis=(0, 1, 2))
    assert means == pytest.approx(data.metadata["mean"], abs=1.5)


@needs_shared_data
def test_text_corpus_wikitext2_copy_is_official_with_published_counts():
    data = prepare_array_store("words", SHARED_DATA / "wikitext2")
    assert [len(data[f"{split}_words"]) for split in data.splits] == [2_088_628, 217_646, 245_569]
    assert (data.metadata["words"], data.metadata["official"]) == (33_278, "wikitext2")


@needs_shared_data
def test_parallel_corpus_real_wmt_sample_stays_aligned(monkeypatch):
    monkeypatch.setattr("snakesweep.tasks.data.parallel_corpus.MAX_VOCABULARY_TRAINING_PAIRS", 1000)
    directory = SHARED_DATA / "wmt-en-de"
    english, german = ((directory / f"train.{x}").read_text().split("\n") for x in ("en", "de"))
    non_empty_pairs = [
        pair for pair in zip(english, german, strict=True) if all(map(str.strip, pair))
    ]
    data = prepare_array_store("pairs", directory)
    assert len(data["train_source_lengths"]) == len(non_empty_pairs) < 33_071 - 32
    assert (
        decode_sentences(data, "train_source")[-1],
        decode_sentences(data, "train_target")[-1],
    ) == non_empty_pairs[-1]
    assert [len(data.metadata[f"{split}_references"]) for split in ("val", "test")] == [3000, 3003]
