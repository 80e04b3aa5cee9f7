# yaml-language-server: $schema=grid.schema.json
# Preview with `snakemake --dry-run`, run with `snakemake --cores 2` or `--profile slurm`.
# docs/grid.md describes every key. The data here comes with scikit-learn.
experiments:
  digits-resnet:
    task: resnet20 # built in; your own is path/to/file.py:function
    fixed: {data: digits, epochs: 8, batch_size: 64, schedule: cosine}
    grid: # every combination: one trial and one job each
      lr: [3e-3, 2e-2, 1e-1]
      seed: [1, 2]
    resources: {cpus: 1, mem: 2G, time: 10m} # on a cluster with GPUs, add `gpus: 1`

  cancer-logreg:
    task: logreg
    fixed: {data: breast_cancer, epochs: 20}
    grid:
      lr: {logspace: [1e-3, 1, 4]}
      optimizer: [sgd, adam]
      seed: [1, 2, 3]
    objective: {metric: val_loss, mode: min}
    resources: {mem: 2G, time: 10m}
    split: {workers: 2} # trials this short are better shared by a few jobs
    plots: # beside the default ones; docs/plots.md has every key
      optimizers: {x: lr, y: test_accuracy, lines: optimizer, mark_best: true}

benchmarks:
  digits-scaling: # time to a target accuracy; config/mlbench.yaml has the official suite
    task: resnet20
    fixed: {data: digits, size: small, batch_size: 32, target: 0.9}
    grid: {ranks: [1, 2]}
    resources: {mem: 2G, time: 10m}

communication:
  gloo-check: # how fast ranks exchange tensors; add `nodes: 2` to measure the network
    fixed: {backend: gloo, ranks: 2, collective: all_reduce, max_size: 4M, size_factor: 8}
    resources: {mem: 2G, time: 10m}
