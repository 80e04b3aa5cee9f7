"""Each built-in task learns, and resumes to the curve of an uninterrupted run."""

import math
import random
import shutil
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
import torch

from helpers.builtin_tasks import (
    TOY_VOCABULARY,
    BuiltinTrial,
    prepare_array_store,
    write_toy_images,
    write_toy_text,
    write_toy_translations,
)
from helpers.project import SHARED_DATA, needs_shared_data
from snakesweep.distributed.devices import has_cpu_bf16_support
from snakesweep.exceptions import SnakesweepError, TrialPaused
from snakesweep.tasks.recipes import AwdLstmRecipe

pytestmark = pytest.mark.usefixtures("project")
TOY_CONFIG = {"size": "small", "vocabulary": TOY_VOCABULARY}


def create_small_trial(task, **overrides):
    data, config = {
        "resnet20": ("digits", {"val_fraction": 0.9, "batch_size": 50}),
        "resnet50": ("photos", {"batch_size": 2}),
        "logreg": ("breast_cancer", {"momentum": 0.5}),
        "awd_lstm": ("text", {"batch_size": 4, "window": 20}),
        "gnmt": ("toy", TOY_CONFIG | {"batch_size": 8, "beam": 1}),
        "transformer": ("toy", TOY_CONFIG | {"batch_size": 60, "beam": 1, "eval_every": 0.6}),
    }[task]
    return BuiltinTrial(task, data, **{"size": "small", "epochs": 2} | config | overrides)


@pytest.fixture
def _toy_datasets(project):
    write_toy_images(), write_toy_text(lines=50), write_toy_translations(train=24, val=2)


def test_resnet20_on_digits_reaches_accuracy():
    trial = BuiltinTrial("resnet20", "digits", epochs=4, schedule="cosine", batch_size=32)
    assert trial.train()["test_accuracy"] > 0.85


@needs_shared_data
def test_resnet50_on_real_images_reaches_accuracy(project):
    for split in ("train", "val"):
        for label in ("n01440764", "n03028079", "n03888257"):  # tench, church, parachute
            shutil.copytree(SHARED_DATA / "imagenet-sample" / split / label, f"in/{split}/{label}")
    trial = BuiltinTrial("resnet50", "in", size="small", epochs=5, batch_size=15)
    trial.train()
    assert trial.get_last_value("val_accuracy") > 0.55


def test_logreg_by_learning_rate_converges_or_is_recorded_as_diverged(project):
    project.write_experiment(
        "fixed: {data: breast_cancer, weight_decay: 0.01}\ngrid: {lr: [0.5, 1e30]}", "task: logreg"
    )
    project.run_in_process()
    log = project.read_table()
    assert list(log.status) == ["done", "diverged"]
    assert log.test_accuracy[0] > 0.93
    assert "test_accuracy" not in project.read_table("curves")


@needs_shared_data
def test_logreg_on_a9a_reaches_known_accuracy():
    data = SHARED_DATA / "libsvm/a9a/a9a"
    assert (
        BuiltinTrial("logreg", data, f"{data}.t", lr=0.1, epochs=5).train()["test_accuracy"] > 0.845
    )


@needs_shared_data
def test_awd_lstm_on_real_text_beats_unigram_perplexity(project):
    words = (SHARED_DATA / "wikitext2/wiki.train.tokens").read_text().split()[:44_000]
    common = dict(Counter(words[:40_000]).most_common(200))
    words = [word if word in common else "other" for word in words]
    project.write_file("text/train.txt", " ".join(words[:40_000]))
    project.write_file("text/valid.txt", " ".join(words[40_000:]))
    counts = Counter(words[:40_000])
    unigram_perplexity = math.exp(
        -np.mean([math.log(counts[word] / 40_000) for word in words[40_000:]])
    )
    trial = BuiltinTrial(
        "awd_lstm", "text", size="small", batch_size=8, window=20, lr=0.01, epochs=2
    )
    trial.train()
    assert trial.get_last_value("val_perplexity") == pytest.approx(
        math.exp(trial.get_last_value("val_loss"))
    )
    assert trial.get_last_value("val_perplexity") < 0.92 * unigram_perplexity


@pytest.mark.parametrize(
    ("task", "batch_size", "lr"), [("transformer", 150, 2e-3), ("gnmt", 24, 4e-3)]
)
def test_translation_on_toy_corpus_reaches_bleu(task, batch_size, lr):
    data = write_toy_translations(train=2000, test=20)
    config = {"batch_size": batch_size, "micro_batches": 1, "warmup_updates": 20, "epochs": 2}
    result = BuiltinTrial(task, data, **TOY_CONFIG, **config, lr=lr, dropout=0).train()
    assert result["test_bleu"] > 40
    assert result["bleu_signature"].startswith("nrefs:1|case:lc|eff:no|tok:intl|")


@pytest.mark.usefixtures("_toy_datasets")
@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        *((task, {}) for task in ("resnet20", "resnet50", "logreg", "gnmt", "transformer")),
        ("awd_lstm", {"schedule": "averaged", "optimizer": "sgd", "lr": 20, "eval_every": 0.25}),
    ],
)
def test_trial_paused_after_every_step_equals_uninterrupted_trial(task, overrides, monkeypatch):
    monkeypatch.setattr(AwdLstmRecipe, "patience", 1)
    uninterrupted, resumed = (
        create_small_trial(task, **overrides),
        create_small_trial(task, **overrides),
    )
    expected, result = uninterrupted.train(), None
    while result is None:
        with suppress(TrialPaused):
            result = resumed.train(pause_at_question=1)
    assert resumed.attempt_count == resumed.checkpoint["position"]["steps"] + 1 > 4
    assert (result, resumed.curves) == (expected, uninterrupted.curves)
    assert bool(resumed.checkpoint["averaged"]) == (task == "awd_lstm")


@pytest.mark.usefixtures("_toy_datasets")
@pytest.mark.parametrize("task", ["resnet20", "logreg", "awd_lstm", "gnmt", "transformer"])
@pytest.mark.skipif(not has_cpu_bf16_support(), reason="this CPU lacks bf16")
def test_training_in_bf16_stays_close_to_fp32(task):
    mixed, full = (
        create_small_trial(task, epochs=1, precision=p, lr=1e-4) for p in ("bf16", "fp32")
    )
    mixed.train(), full.train()
    assert mixed.get_last_value("val_loss") != full.get_last_value("val_loss")
    assert mixed.get_last_value("val_loss") == pytest.approx(
        full.get_last_value("val_loss"), rel=0.05
    )


def test_evaluation_with_multi_epoch_interval_includes_last_epoch():
    trial = create_small_trial("logreg", epochs=7, eval_every=3)
    trial.train()
    assert [step for step, _ in trial.curves["val_loss"]] == [3, 6, 7]


def test_training_in_fp16_on_cpu_raises():
    with pytest.raises(SnakesweepError, match="precision=fp16 needs a GPU"):
        create_small_trial("logreg", precision="fp16").train()


def test_logreg_on_sparse_and_dense_rows_gives_equal_weights(project, monkeypatch):
    rng = random.Random(0)
    rows = [sorted(rng.sample(range(1, 30), rng.randint(0, 4))) for _ in range(200)]
    lines = (" ".join([str(sum(r) % 2), *(f"{i}:{i / 9}" for i in r)]) for r in rows)
    project.write_file("rows", "\n".join(lines))
    sparse = BuiltinTrial("logreg", "rows", epochs=3, batch_size=7, lr=0.1)
    sparse.train()
    assert "train_inputs" not in prepare_array_store("libsvm", "rows")
    shutil.rmtree("resources")
    monkeypatch.setattr("snakesweep.tasks.data.libsvm.MIN_DENSITY_FOR_DENSE_STORAGE", 0)
    dense = BuiltinTrial("logreg", "rows", epochs=3, batch_size=7, lr=0.1)
    dense.train()
    assert "train_inputs" in prepare_array_store("libsvm", "rows")
    torch.testing.assert_close(sparse.checkpoint["model"], dense.checkpoint["model"])


@pytest.mark.parametrize(("byte_count", "message"), [(0, "is not an image"), (900, "truncated")])
def test_damaged_image_in_loader_worker_is_named_in_error(byte_count, message, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    image_path = write_toy_images() / "train/b/1.JPEG"
    image_path.write_bytes(image_path.read_bytes()[:byte_count])
    with pytest.raises(SnakesweepError, match=f"{image_path}.*{message}"):
        create_small_trial("resnet50").train()
