# The Digital Research Alliance of Canada. Written from public documentation, and never run there.
account: def-yourgroup # required
results: $SCRATCH/snakesweep/results
# Most nodes have no internet. Built-in data is fetched on the login node; fetch your own there too.
data: $SCRATCH/snakesweep/data
# The Alliance asks for modules and its own wheels, not conda. With these modules loaded:
#   virtualenv --no-download ~/venvs/train && ~/venvs/train/bin/pip install --no-index torch numpy
modules: [StdEnv/2023, python/3.12]
venv: ~/venvs/train
env:
  HF_HUB_OFFLINE: 1
  WANDB_MODE: offline
