# yaml-language-server: $schema=../grid.schema.json
# Too many values for a grid: sample them, stop the poor ones early, and confirm the best.
experiments:
  tune:
    task: config/examples/digits_mlp.py:train
    fixed: {epochs: 27, seed: 0}
    search:
      method: tpe # or sobol, or random
      trials: 20
      space:
        lr: {loguniform: [1e-3, 1]}
        width: {logint: [16, 256]}
    objective: {metric: val_loss, mode: min}
    early_stop: {min_step: 3}
    confirm: {top: 2, seeds: [1, 2, 3]}
    split: {workers: 2}
    resources: {mem: 2G, time: 10m}
