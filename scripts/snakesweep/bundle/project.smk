# Edit config/grid.yaml, preview with `snakemake --dry-run`, run `snakemake --profile slurm`.

from snakesweep.bundle import SNAKEFILE


module snakesweep:
    snakefile:
        SNAKEFILE
    config:
        config


use rule * from snakesweep
