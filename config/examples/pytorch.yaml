# yaml-language-server: $schema=../grid.schema.json
# Preview with `snakemake --dry-run`. Run with `snakemake --cores 2` or `--profile slurm`.
experiments:
  mlp: # its results go to results/mlp/
    task: config/examples/digits_mlp.py:train # your function, or a built-in task such as resnet20
    fixed: {epochs: 10, width: 64} # the same in every trial
    grid: # every combination is a trial. Add a value, and only the new ones run.
      lr: [1e-2, 1e-1]
      seed: [1, 2] # the summary and the plots average over seeds
    objective: {metric: val_loss, mode: min}
    resources: {cpus: 1, mem: 2G, time: 10m} # of each job. For a GPU, add `gpus: 1`.
    # split: {workers: 2} # a few jobs share all the trials, instead of a job for each
