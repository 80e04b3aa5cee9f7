"""Has Snakemake deploy the software that the site file names, through rule `software`."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from snakesweep import bundle
from snakesweep.exceptions import ConfigError
from snakesweep.filesystem import read_last_line
from snakesweep.model.experiment import EnvironmentSpec, Experiment
from snakesweep.plan.site import build_environment_spec, load_site
from snakesweep.workflow import paths
lazy from snakesweep.workflow.snakemake_patches.workflow_adapter import WorkflowAdapter


def enable_deployment(adapter: WorkflowAdapter) -> EnvironmentSpec:
    """Turn on the deployment methods that the site file needs, so the user passes no `--sdm`.

    With `--sdm conda` and no software in the site file, trials run in the bundled environment.
    """
    environment = build_environment_spec(load_site())
    if adapter.uses_conda and not environment.has_software:
        environment = replace(environment, conda=str(bundle.DIRECTORY / "envs/train.yaml"))
    if not environment.container_options:
        environment = replace(environment, container_options=adapter.container_options)
    adapter.enable_deployment(environment)
    return environment


def build_check_script(environment: EnvironmentSpec) -> str:
    """Return shell lines that fail if a module or a named conda environment did not load.

    Snakemake itself continues after such a failure.
    """
    command_by_error = {
        f"module {name} did not load": ["module", "is-loaded", name] for name in environment.modules
    }
    if environment.conda and not os.path.isfile(environment.conda):
        activate = ["conda", "shell.posix", "activate", environment.conda]
        command_by_error[f"conda has no environment {environment.conda}"] = activate
    return "\n".join(
        f"{shlex.join(command)} >/dev/null || {{ echo {shlex.quote(error)} >&2; exit 1; }}"
        for error, command in command_by_error.items()
    )


def add_deployment_file(environment: EnvironmentSpec, run_id: str) -> EnvironmentSpec:
    """Return `environment` with the output path of rule `software`, if it needs that rule."""
    if not environment.needs_deployment:
        return environment
    deployment_file = Path(paths.DEPLOYMENT_FILE.format(run=run_id)).absolute()
    return replace(environment, deployment_file=str(deployment_file))


def deploy_environment(experiment: Experiment, run_id: str) -> Experiment:
    """Run rule `software` alone, for a command that runs trials without a controller."""
    environment = add_deployment_file(experiment.environment, run_id)
    if environment.deployment_file:
        command = [
            *(sys.executable, "-P", "-m", "snakemake", "--cores=1", "--nolock", "-q", "all"),
            f"--snakefile={bundle.DIRECTORY / 'rules/software.smk'}",
            paths.DEPLOYMENT_FILE.format(run=run_id),
        ]
        if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
            cause = read_last_line(Path(paths.SOFTWARE_LOG.format(run=run_id))) or "see above"
            raise ConfigError(f"the software in config/site.yaml is not usable: {cause}.")
    return replace(experiment, environment=environment)
