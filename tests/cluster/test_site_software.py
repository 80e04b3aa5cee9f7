"""Modules and containers on Slurm."""

import shutil
import sys

import pytest

from helpers.project import wait_until
from helpers.site_software import read_environment_metrics, write_software_project
from helpers.slurm import PROFILE, list_job_ids

IMAGE_ENTRY_SCRIPT = '#!/bin/sh\n. /.singularity.d/env/90-environment.sh\nexec "$@"'


def test_modules_load_with_and_without_controller(checkout, lmod):
    write_software_project(checkout, "modules: [tool/1.3]", "nodes: 2")
    assert "module tool/1.3 did not load" in checkout.run_snakemake(*PROFILE, expected_exit_code=1)
    write_software_project(checkout, "modules: [tool/1.2]", "nodes: 2")
    checkout.run_snakesweep("submit", "command", "--workers", "1")
    checkout.run_snakemake(*PROFILE, "--config", "only=e")
    wait_until(lambda: not list_job_ids())
    assert read_environment_metrics(checkout) == (sys.prefix, "loaded", "loaded a'b $HOME;")


@pytest.mark.skipif(not shutil.which("apptainer"), reason="needs Apptainer")
def test_container_on_two_nodes_runs_trials(checkout):
    # A minimal image, which binds this machine's /usr and the Python in it.
    checkout.write_file("image/.singularity.d/env/90-environment.sh", "export MARK=inside")
    checkout.write_file("image/.singularity.d/actions/exec", IMAGE_ENTRY_SCRIPT).chmod(0o755)
    for name in ("usr", "etc", "tmp", "proc", "sys", "dev"):
        (checkout.root / "image" / name).mkdir()
    for name in ("bin", "lib", "lib64"):
        (checkout.root / "image" / name).symlink_to(f"usr/{name}")
    options = "--no-privs --bind /usr"
    write_software_project(checkout, f"container: image\ncontainer_options: {options}", "nodes: 2")
    checkout.run_snakemake(*PROFILE)
    assert read_environment_metrics(checkout) == ("/usr", "inside", "inside a'b $HOME;")
