"""Patches the jobstep plugin, which runs a rule's command inside its Slurm job."""

import subprocess
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from snakesweep.slurm.client import SLURM_CONF_VARIABLES
from snakesweep.workflow.snakemake_patches.compatibility import JOBSTEP_PLUGIN, check_private_api

JOBSTEP_MODULE = "snakemake_executor_plugin_slurm_jobstep"
REQUIRED_JOBSTEP_API = {
    JOBSTEP_MODULE: ["subprocess"],
    f"{JOBSTEP_MODULE}:Executor.run_job": ["env"],
}


def preserve_slurm_conf() -> None:
    """Pass `SLURM_CONF_VARIABLES` on to `srun` and the worker. A job calls this during parsing.

    The plugin starts them without most of Slurm's variables, so they could not reach Slurm.
    """
    check_private_api(JOBSTEP_PLUGIN, REQUIRED_JOBSTEP_API)

    def start_process(command: str, env: dict[str, str], **options: Any) -> Any:
        return subprocess.Popen(command, env=env | SLURM_CONF_VARIABLES, **options)

    jobstep: Any = import_module(JOBSTEP_MODULE)
    jobstep.subprocess = SimpleNamespace(**vars(subprocess) | {"Popen": start_process})
