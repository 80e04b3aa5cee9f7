"""Softmax regression in JAX. Anything that pickles can be a checkpoint."""

from typing import Any

import jax
from jax import numpy as jnp
from sklearn.datasets import load_digits

VAL_SIZE = 400


@jax.jit
def compute_loss(weights: jax.Array, inputs: jax.Array, labels: jax.Array) -> jax.Array:
    log_probs = jax.nn.log_softmax(inputs @ weights)
    return -jnp.take_along_axis(log_probs, labels[:, None], axis=1).mean()


def train(config: Any, trial: Any) -> None:
    pixels, labels = load_digits(return_X_y=True)
    inputs, compute_gradient = pixels / 16, jax.jit(jax.grad(compute_loss))
    # JAX has no global seed.
    initial_weights = jax.random.normal(jax.random.key(config.seed), (64, 10)) / 8
    completed_epochs, weights = trial.load() or (0, initial_weights)
    for epoch in range(completed_epochs + 1, config.epochs + 1):
        for start in range(VAL_SIZE, len(labels), 128):
            batch = slice(start, start + 128)
            weights -= config.lr * compute_gradient(weights, inputs[batch], labels[batch])
        trial.log(epoch, val_loss=compute_loss(weights, inputs[:VAL_SIZE], labels[:VAL_SIZE]))
        trial.save((epoch, weights))
