# A cluster like Mila's: no account, a large preemptible partition, and a local disk for each job.
# Written from public documentation, and never run there.
partition: long # jobs here can be preempted, and then resume by themselves
results: $SCRATCH/snakesweep/results
data: $SCRATCH/snakesweep/data # staged to $SLURM_TMPDIR automatically
# Trials use the Python that runs Snakemake, unless you set another environment:
# conda: envs/train.yaml
