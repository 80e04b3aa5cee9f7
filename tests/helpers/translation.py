"""Untrained translation models with 8 tokens, and source sentences for them."""

import torch

from snakesweep.tasks.data.special_tokens import EOS_ID, PAD_ID
from snakesweep.tasks.recipes import GnmtRecipe

TOKEN_IDS = 4, 5, 6

SOURCES = torch.tensor(
    [[4, 5, 6, 4, EOS_ID], [6, EOS_ID, PAD_ID, PAD_ID, PAD_ID], [5, 5, EOS_ID, PAD_ID, PAD_ID]]
)


def create_tiny_model(model_class):
    torch.manual_seed(1)
    return model_class(GnmtRecipe(size="small", vocabulary=8)).eval().requires_grad_(False)
