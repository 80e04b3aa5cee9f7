# yaml-language-server: $schema=grid.schema.json
# The official MLBench suite. Copy it, or the entries that you want, to config/grid.yaml.
# It takes hundreds of GPU-hours or more, so run one entry at a time: `snakemake resnet20`.
# To check a cluster in minutes instead, add `steps: 50` to an entry's `fixed`.
# docs/benchmarks.md explains the results, and docs/data.md the downloads.
benchmarks:
  resnet20: # 1a
    task: resnet20
    fixed: {target: official} # or `light`, or a value of your own
    grid:
      zip: &layouts # four GPUs a node; MLBench had one
        ranks: [1, 2, 4, 8, 16, 32]
        nodes: [1, 1, 1, 2, 4, 8]
      algorithm: [allreduce, ddp]
      seed: [42, 43, 44]
    resources: {gpus: 1, cpus: 2, mem: 8G, time: 1h}

  resnet50: # 1b; ImageNet needs a login, so fetch its archives yourself or name a directory
    task: resnet50
    fixed: {target: official, data: imagenet}
    grid: {zip: *layouts}
    resources: {gpus: 1, cpus: 8, mem: 32G, time: 24h} # a timed-out job is requeued and resumes

  logreg: # 2a
    task: logreg
    fixed: {target: official, device: cpu}
    grid:
      zip: {ranks: [1, 2, 4, 8, 16], nodes: [1, 2, 4, 8, 16]}
      seed: [42, 43, 44]
    resources: {cpus: 4, mem: 8G, time: 1h}

  awd-lstm: # 3a
    task: awd_lstm
    fixed: {target: official}
    grid: {zip: *layouts}
    resources: {gpus: 1, cpus: 2, mem: 8G, time: 24h}

  gnmt: # 4a
    task: gnmt
    fixed: {target: official}
    grid: {zip: *layouts}
    resources: {gpus: 1, cpus: 2, mem: 16G, time: 24h}

  transformer: # 4b
    task: transformer
    fixed: {target: official}
    grid: {zip: *layouts}
    resources: {gpus: 1, cpus: 2, mem: 24G, time: 24h}

communication:
  all-reduce: # 0a
    fixed: {collective: all_reduce, min_size: 4, max_size: 512M}
    grid:
      zip: {ranks: [2, 4, 8], nodes: [2, 4, 8]}
      backend: [gloo, mpi, nccl]
      dtype: [fp32, fp16]
    resources: {mem: 8G, time: 1h}
