"""A small PyTorch classifier that can be interrupted at any time, and resumes."""

from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

VAL_SIZE = 400


def train(config: Any, trial: Any) -> None:
    """`config` has the fields of config/grid.yaml. A field `seed` has seeded torch already."""
    pixels, digits = load_digits(return_X_y=True)
    inputs = torch.tensor(pixels / 16, dtype=torch.float32, device=trial.device)
    labels = torch.tensor(digits, device=trial.device)
    layers = nn.Linear(64, config.width), nn.ReLU(), nn.Linear(config.width, 10)
    model = nn.Sequential(*layers).to(trial.device)
    optimizer = torch.optim.SGD(model.parameters(), config.lr, momentum=0.9)

    completed_epochs = 0
    if state := trial.load():  # the last checkpoint, if the trial was interrupted
        completed_epochs = state["epoch"]
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

    for epoch in range(completed_epochs + 1, config.epochs + 1):
        for rows in torch.split(VAL_SIZE + torch.randperm(len(labels) - VAL_SIZE), 64):
            optimizer.zero_grad()
            functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            outputs, val_labels = model(inputs[:VAL_SIZE]), labels[:VAL_SIZE]
        loss = functional.cross_entropy(outputs, val_labels)
        accuracy = (outputs.argmax(1) == val_labels).float().mean()
        trial.log(epoch, val_loss=loss, val_accuracy=accuracy)
        trial.save(
            {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        )
