"""Loss scaling, weight decay and weight averaging."""

import math

import torch

from snakesweep.tasks.recipes import (
    AwdLstmRecipe,
    GnmtRecipe,
    Resnet50Recipe,
)
from snakesweep.tasks.training.optimizer import OptimizerWrapper
from snakesweep.tasks.vision.resnet import build_resnet50


def test_load_state_dict_from_fp32_keeps_initial_fp16_scale():
    model = torch.nn.Linear(1, 1)
    wrapper = OptimizerWrapper(model, GnmtRecipe(), "cpu", "fp16")
    wrapper.load_state_dict(OptimizerWrapper(model, GnmtRecipe(), "cpu", "fp32").state_dict())
    assert wrapper.scaler.get_scale() == 1024


def test_averaged_weights_in_context_match_asgd_and_are_restored():
    model, reference = torch.nn.Linear(3, 1, bias=False), torch.zeros(1, 3, requires_grad=True)
    torch.nn.init.zeros_(model.weight)
    wrapper = OptimizerWrapper(
        model, AwdLstmRecipe(lr=0.5, clip_norm=0, weight_decay=0.1), "cpu", "fp32"
    )
    wrapper.lr_scheduler.is_averaging = True
    asgd = torch.optim.ASGD([reference], lr=0.5, lambd=0, t0=-1, weight_decay=0.1)
    for gradient in torch.randn(6, 1, 3):
        model.weight.grad, reference.grad = gradient.clone(), gradient
        wrapper.update_weights(0, 1)
        asgd.step()
    with wrapper.use_averaged_weights():
        torch.testing.assert_close(model.weight, asgd.state[reference]["ax"])
    torch.testing.assert_close(model.weight, reference)


def test_update_weights_on_overflow_is_skipped_and_scale_is_capped():
    model = torch.nn.Linear(1, 1, bias=False)
    wrapper = OptimizerWrapper(model, GnmtRecipe(), "cpu", "fp16")

    def run_update(slope):
        model.zero_grad()
        wrapper.scaler.scale(model.weight.sum() * slope).backward()
        wrapper.update_weights(0, 1)
        return wrapper.scaler.get_scale(), wrapper.lr_scheduler.update_count

    before = model.weight.item()
    assert run_update(math.inf) == (512, 0)
    assert model.weight.item() == before
    scales = [run_update(1)[0] for _ in range(5 * 128)]
    assert scales[126:128] == [512, 1024]
    assert (scales[-1], wrapper.lr_scheduler.update_count) == (8192, 640)


def test_resnet50_batch_norm_has_no_weight_decay_and_zero_final_scales():
    model = build_resnet50(width=2)
    decayed, exempt = OptimizerWrapper(
        model, Resnet50Recipe(), "cpu", "fp32"
    ).optimizer.param_groups
    assert (decayed["weight_decay"], exempt["weight_decay"], exempt["nesterov"]) == (1e-4, 0, True)
    assert len(exempt["params"]) == 2 * 53
    assert sum(not scale.any() for scale in exempt["params"][::2]) == 16
