# yaml-language-server: $schema=../grid.schema.json
# A function in JAX, which you install yourself: pip install jax
experiments:
  softmax:
    task: config/examples/digits_jax.py:train
    fixed: {epochs: 10}
    grid: {lr: [0.1, 1.0], seed: [1, 2]}
    objective: {metric: val_loss, mode: min}
    resources: {mem: 2G, time: 10m}
    split: {workers: 1} # imports JAX once for all four trials
