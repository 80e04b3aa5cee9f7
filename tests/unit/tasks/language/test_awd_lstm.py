"""The regularizers and BPTT windows of AWD-LSTM."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers.builtin_tasks import (
    prepare_array_store,
)
from snakesweep.distributed.process_group import SingleProcessGroup
from snakesweep.tasks.language.awd_lstm import AwdLstm
from snakesweep.tasks.language.task import LanguageModelingWorkload
from snakesweep.tasks.recipes import AwdLstmRecipe

pytestmark = pytest.mark.usefixtures("project")
DROPOUTS = [f"{kind}_dropout" for kind in ("word", "input", "hidden", "output", "weight")]


@pytest.mark.parametrize("field", [*DROPOUTS, "activation_penalty", "change_penalty"])
def test_regularizer_when_enabled_affects_only_training(field):
    def compute_losses(**values):
        off = dict.fromkeys([*DROPOUTS, "activation_penalty", "change_penalty"], 0)
        torch.manual_seed(0)
        model = AwdLstm(20, AwdLstmRecipe(size="small", **off | values))
        words = torch.arange(40).view(10, 4) % 20
        return [
            model.train(mode)(words, model.create_hidden_state(4, "cpu"))[0].item()
            for mode in (True, False)
        ]

    (training, evaluation), (plain, plain_evaluation) = (
        compute_losses(**{field: 0.5}),
        compute_losses(),
    )
    assert evaluation == plain_evaluation == pytest.approx(plain, rel=1e-6)
    assert training != plain


def test_input_dropout_across_time_steps_uses_one_mask():
    model, masks = AwdLstm(9, AwdLstmRecipe(size="small", word_dropout=0)), []
    model.layers[0].register_forward_pre_hook(lambda _, inputs: masks.append(inputs[0] == 0))
    model(torch.randint(9, (8, 30)), model.create_hidden_state(30, "cpu"))
    assert (masks[0] == masks[0][:1]).all()
    assert masks[0].float().mean() == pytest.approx(0.65, abs=0.05)


def test_windows_of_one_epoch_cover_text_and_scale_lr_by_length(project):
    project.write_file("text/train.txt", "a " * 199_999), project.write_file("text/valid.txt", "a")
    data = str(prepare_array_store("words", "text").directory)
    trial = SimpleNamespace(device="cpu", group=SingleProcessGroup())
    workload = LanguageModelingWorkload(AwdLstmRecipe(data=data, size="small", batch_size=1), trial)
    lengths, factors = np.array(
        [(s.sample_count, s.lr_factor) for s in workload.iterate_steps(1, 0)]
    ).T
    assert (lengths.sum(), list(factors)) == (199_999, list(lengths / 70))
    full_lengths = lengths[lengths > 52]
    assert len(full_lengths) / len(lengths) == pytest.approx(0.95, abs=0.015)
    assert (full_lengths.mean(), full_lengths.std()) == pytest.approx((69.5, 5), abs=0.4)
