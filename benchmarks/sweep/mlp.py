"""A small real trial: about 40 ms of training."""

from collections.abc import Mapping

import torch
from torch import nn


def train(config: Mapping[str, int]) -> dict[str, float]:
    torch.manual_seed(config["b"])
    inputs = torch.randn(256, 20)
    labels = (inputs[:, :5].sum(dim=1) > 0).long()
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3 * (1 + config["a"]))
    for _ in range(85):
        loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    return {"loss": loss.item()}
