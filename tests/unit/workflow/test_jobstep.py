"""The patch of the jobstep plugin."""

import subprocess
from unittest.mock import Mock

import snakemake_executor_plugin_slurm_jobstep as jobstep

from snakesweep.slurm.client import (
    SLURM_CONF_VARIABLES,
)
from snakesweep.workflow.snakemake_patches.jobstep import preserve_slurm_conf


def test_preserve_slurm_conf_reaches_the_job_step(monkeypatch, tmp_path):
    monkeypatch.setitem(SLURM_CONF_VARIABLES, "SLURM_CONF", "/site/slurm.conf")
    monkeypatch.setattr(jobstep, "subprocess", subprocess)
    preserve_slurm_conf()
    executor = Mock(format_job_exec=lambda job: f"echo $SLURM_CONF >{tmp_path}/slurm_conf")
    jobstep.Executor.run_job(executor, Mock(resources={"mpi": "srun"}))
    assert (tmp_path / "slurm_conf").read_text() == "/site/slurm.conf\n"
