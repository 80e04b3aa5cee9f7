experiments:
  own:
    task: train.py:train
    grid: {x: [1, 1.0, "1", [true], null, fragile], seed: 1}
    objective: {metric: loss, mode: min}
    split: {workers: 1}
  ranks:
    task: train.py:train
    fixed: {x: 1, seed: 1, ranks: 2}
  sampled:
    task: train.py:train
    fixed: {seed: 1}
    search: {method: tpe, trials: 2, space: {x: {uniform: [0, 1]}}}
    objective: {metric: loss, mode: min}
    confirm: {top: 1, seeds: [2]}
    keep_checkpoints: none
  builtin:
    task: logreg
    version: pinned # so that a later recipe keeps these trials
    fixed: {data: rows.txt, epochs: 4, optimizer: adam}
    grid: {lr: [0.01, 0.1, 1.0]}
    objective: {metric: val_loss, mode: min}
    split: {workers: 1}
    early_stop: true
