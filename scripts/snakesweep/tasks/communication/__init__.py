"""MLBench task 0: timed collectives, measured as nccl-tests does."""
