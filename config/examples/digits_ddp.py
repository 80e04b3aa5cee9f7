"""Data-parallel training. Each rank runs this function, on one node or on several."""

from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

VAL_SIZE = 517  # leaves only full batches, so that all ranks take equally many steps
GLOBAL_BATCH_SIZE = 64


def train(config: Any, trial: Any) -> None:
    pixels, digits = load_digits(return_X_y=True)
    inputs = torch.tensor(pixels / 16, dtype=torch.float32, device=trial.device)
    labels = torch.tensor(digits, device=trial.device)
    model = nn.Linear(64, 10, device=trial.device)
    ddp_model = trial.group.ddp(model)
    optimizer = torch.optim.SGD(model.parameters(), config.lr)

    state = trial.load() or {"epoch": 0, "model": model.state_dict()}
    model.load_state_dict(state["model"])
    for epoch in range(state["epoch"] + 1, config.epochs + 1):
        order = VAL_SIZE + torch.randperm(len(labels) - VAL_SIZE)  # the same on every rank
        for batch in torch.split(order, GLOBAL_BATCH_SIZE):
            rows = batch[trial.rank :: trial.world_size]
            optimizer.zero_grad()
            functional.cross_entropy(ddp_model(inputs[rows]), labels[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            loss = functional.cross_entropy(model(inputs[:VAL_SIZE]), labels[:VAL_SIZE])
        trial.log(epoch, val_loss=loss)  # only rank 0 records metrics
        trial.save({"epoch": epoch, "model": model.state_dict()})  # on every rank
