# Snakemake loads this on every run, and it wins over --profile. So it sets no resources or cores.
keep-going: true # a failed job does not stop the others
rerun-incomplete: true # logs and plots can always be made again
rerun-triggers: [mtime] # the records decide what runs, not Snakemake's metadata
scheduler: greedy # the jobs are independent, so solving for the best order only costs time
quiet: [host, reason] # the preview gives the reasons; Snakemake's would list flag files
nolock: true # a controller leases its experiments instead, which needs no --unlock after a kill
