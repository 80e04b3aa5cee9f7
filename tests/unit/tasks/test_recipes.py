"""The official models and recipes, compared with MLBench's figures."""

from operator import attrgetter

import pytest
import torch

from snakesweep.tasks.language.awd_lstm import AwdLstm
from snakesweep.tasks.logreg import StackedLinear
from snakesweep.tasks.recipes import (
    AwdLstmRecipe,
    GnmtRecipe,
    TransformerRecipe,
)
from snakesweep.tasks.registry import TRAINING_TASKS
from snakesweep.tasks.translation.gnmt import Gnmt
from snakesweep.tasks.translation.transformer import Transformer
from snakesweep.tasks.vision.resnet import build_resnet20, build_resnet50


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (build_resnet20, 272_474),
        (build_resnet50, 25_557_032),
        (lambda: StackedLinear(torch.empty(1, 2000)), 2000),
        (lambda: AwdLstm(33_278, AwdLstmRecipe()), 33_556_078),
        (lambda: Gnmt(GnmtRecipe()), 160_671_297),
        (lambda: Transformer(TransformerRecipe()), 210_808_832),
    ],
)
def test_model_at_official_size_has_published_parameter_count(build, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build().parameters()) == count


@pytest.mark.parametrize(
    ("task", "official"),
    [
        ("resnet20", (128, 164, 42, 0.9, 1e-4, 0, 1, 0.8, 0.7)),
        ("resnet50", (32, 90, 42, 0.9, 1e-4, 0, 1, 0.759, None)),
        ("logreg", (100, 20, 42, 0, 2.5e-6, 0, 1, 0.89, 0.8)),
        ("awd_lstm", (20, 750, 43, 0, 1.2e-6, 0.25, 1, 70, 90)),
        ("gnmt", (2048, 8, 42, 0, 0, 5, 0.3, 24, 20)),
        ("transformer", (131_072, 10, 43, 0, 0, 0, 0.3, 25, 20)),
    ],
)
def test_recipe_by_default_has_official_values(task, official):
    names = "batch_size", "epochs", "seed", "momentum", "weight_decay", "clip_norm", "eval_every"
    assert (
        attrgetter(*names, "target_metric.official_target", "target_metric.light_target")(
            TRAINING_TASKS[task].recipe()
        )
        == official
    )


@pytest.mark.parametrize("ranks", [1, 16])
def test_transformer_loss_scale_in_fp16_prevents_label_smoothing_underflow(ranks):
    recipe = TransformerRecipe(ranks=ranks)
    gradient = recipe.label_smoothing / recipe.vocabulary * ranks / recipe.batch_size
    assert gradient * recipe.loss_scaling.initial_scale > torch.finfo(torch.float16).smallest_normal


@pytest.mark.parametrize(
    ("task", "config", "deviations"),
    [
        ("resnet20", {"target": "light", "ranks": 8, "seed": 1, "backend": "mpi", "lr": 0.02}, []),
        ("resnet20", {"target": 0.8, "precision": "fp32"}, []),
        ("resnet20", {"target": 0.9, "precision": "bf16"}, ["precision=bf16", "target=0.9"]),
        ("resnet20", {"algorithm": "ddp"}, ["algorithm=ddp"]),
        ("resnet20", {"algorithm": "ddp", "lr": 0.02}, ["lr=0.02", "algorithm=ddp"]),
        ("gnmt", {"size": "small", "steps": 3}, ["size=small", "steps=3"]),
        ("gnmt", {"device": "cpu"}, ["precision=fp32"]),
        ("gnmt", {"precision": "fp32", "beam": 1}, ["precision=fp32", "beam=1"]),
    ],
)
def test_list_deviations_for_config_names_unofficial_values(task, config, deviations):
    recipe = TRAINING_TASKS[task].recipe.from_config(config)
    assert recipe.list_deviations(TRAINING_TASKS[task].recipe.data) == deviations
    assert recipe.list_deviations("wmt17") == recipe.list_deviations(None) == ["data", *deviations]
