# yaml-language-server: $schema=../grid.schema.json
# One trial on several nodes, which takes `snakemake --profile slurm`.
experiments:
  ddp:
    task: config/examples/digits_ddp.py:train
    fixed: {epochs: 10, lr: 0.5, seed: 1}
    grid:
      zip: {ranks: [1, 2], nodes: [1, 2]} # `ranks` counts the processes on all nodes together
    objective: {metric: val_loss, mode: min}
    resources: {cpus: 1, mem: 1G, time: 10m} # for each rank. With `gpus: 1`, they use NCCL.
