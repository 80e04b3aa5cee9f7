# yaml-language-server: $schema=../grid.schema.json
# Many short trials in a few jobs: a partition for each width, with a queue in each.
experiments:
  widths:
    task: config/examples/digits_mlp.py:train
    fixed: {epochs: 10}
    grid:
      width: [32, 512]
      lr: {logspace: [1e-3, 1, 7]}
      seed: [1, 2, 3]
    objective: {metric: val_loss, mode: min}
    split: {by: width, workers: 2} # 42 trials in 4 jobs
    resources:
      mem: {by: width, 32: 1G, 512: 2G} # so each partition asks for what it needs
      time: 10m
