"""The interface to Slurm's commands, and to the resources and errors of Snakemake's plugin."""
