# This file is also a standalone workflow, which `snakesweep submit`, `worker` and `try` run.

from snakesweep.exceptions import exit_on_error
from snakesweep.workflow import paths, software
from snakesweep.workflow.snakemake_patches.workflow_adapter import WorkflowAdapter
from snakesweep.workflow.steps import Step

with exit_on_error():
    environment = software.enable_deployment(WorkflowAdapter(workflow))


rule software:
    """Build, pull or load the site's software once, and record its location for the trials."""
    output:
        paths.DEPLOYMENT_FILE,
    log:
        paths.SOFTWARE_LOG,
    localrule: True
    conda:
        lambda wildcards: environment.conda
    container:
        environment.container
    envmodules:
        *environment.modules,
    params:
        step=Step.SOFTWARE,
        checks=software.build_check_script(environment),
    message:
        "software"
    shell:
        """
        exec 2>{log:q}
        {params.checks}
        printf '%s\\n' "${{CONDA_EXE:-}}" "${{CONDA_PREFIX:-}}" "${{SINGULARITY_CONTAINER:-}}" \
            >{output:q}
        """
