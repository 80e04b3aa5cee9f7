# Copy one of these files to config/site.yaml, which git ignores. Every key is optional, and
# docs/slurm.md describes them all.
account: my-project
partition: gpu
qos: normal
# reservation: workshop
results: results # logs, plots and records; compute nodes must see it
data: resources # downloaded and prepared datasets; compute nodes must see it
