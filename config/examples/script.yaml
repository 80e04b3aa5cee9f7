# yaml-language-server: $schema=../grid.schema.json
# A program that takes arguments, in any language.
experiments:
  linear:
    command: python config/examples/digits_script.py --alpha {alpha} --seed {seed}
    grid: {alpha: [1e-4, 1e-2], seed: [1, 2]}
    objective: {metric: val_accuracy, mode: max}
    resources: {mem: 2G, time: 10m}
