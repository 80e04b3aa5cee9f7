"""`snakesweep tensorboard`: its options, the logdir to serve, and serving on this machine."""

from pathlib import Path
from typing import Annotated, Any

import typer
lazy from pydantic import TypeAdapter

from snakesweep.exceptions import ConfigError
lazy from snakesweep.analysis.reconciliation import read_state
lazy from snakesweep.cli import tensorboard_jobs
lazy from snakesweep.plan.schema import ArgumentList
lazy from snakesweep.plan.validation import validate_value
lazy from snakesweep.plan.yaml_loader import YamlNode
lazy from snakesweep.trackers.tensorboard_server import (
    PUBLIC_FLAG,
    ServerAddress,
    serve_tensorboard,
)
lazy from snakesweep.trackers.tensorboard_writer import get_logdir
lazy from snakesweep.views.logdir import update_logdir
lazy from snakesweep.workflow.finalize import rank_results
lazy from snakesweep.workflow.loading import load_experiments

JOB_OPTIONS_PANEL = "With --slurm"


def _create_job_option(flag: str, help: str = "", min: int | None = None) -> Any:
    return typer.Option(flag, help=help, min=min, rich_help_panel=JOB_OPTIONS_PANEL)


def run_tensorboard(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="An experiment. Default: all.")] = None,
    logdir: Annotated[Path | None, typer.Option(help="Serve this directory instead.")] = None,
    extra_arguments: Annotated[
        str, typer.Option("--args", help='For TensorBoard itself: --args="--port 6007"')
    ] = "",
    is_public: Annotated[bool, typer.Option("--public", help="Ask for no token.")] = False,
    as_job: Annotated[bool, typer.Option("--slurm", help="Run it as a job.")] = False,
    list_jobs: Annotated[bool, typer.Option("--list", help="List your servers' jobs.")] = False,
    job_to_stop: Annotated[
        str | None, typer.Option("--stop", metavar="JOB|all", help="End such a job.")
    ] = None,
    account: Annotated[str | None, _create_job_option("--account", "Default: the site's.")] = None,
    reservation: Annotated[
        str | None, _create_job_option("--reservation", "Default: the site's.")
    ] = None,
    partition: Annotated[
        str | None, _create_job_option("--partition", "Default: the site's.")
    ] = None,
    cpus: Annotated[int, _create_job_option("--cpus", min=1)] = 1,
    memory: Annotated[str, _create_job_option("--mem")] = "4G",
    gpus: Annotated[int, _create_job_option("--gpus", min=0)] = 0,
    time_limit: Annotated[str, _create_job_option("--time", "How long it serves.")] = "2h",
    modules: Annotated[
        str, _create_job_option("--modules", 'To load first: --modules="gcc cuda"')
    ] = "",
    workdir: Annotated[
        Path, _create_job_option("--workdir", "The job's working directory.")
    ] = Path(),
) -> None:
    """Serve the live curves and the HParams tab, to you alone."""
    if job_to_stop:
        tensorboard_jobs.stop_server_jobs(job_to_stop)
        return
    if list_jobs:
        tensorboard_jobs.print_server_jobs()
        return
    if not as_job:
        _check_no_job_options(context)
    arguments = [f"--logdir={_prepare_logdir(name, logdir, workdir)}"]
    arguments += validate_value(
        TypeAdapter(ArgumentList), extra_arguments, YamlNode(extra_arguments, "--args", None)
    )
    if is_public:
        arguments.append(PUBLIC_FLAG)
    if as_job:
        request = tensorboard_jobs.build_resource_request(
            cpus, gpus, memory, time_limit, account, partition, reservation
        )
        tensorboard_jobs.serve_as_job(arguments, request, modules.split(), workdir)
    else:
        serve_tensorboard(arguments, _print_address)


def _check_no_job_options(context: typer.Context) -> None:
    for option in context.command.params:
        source = context.get_parameter_source(str(option.name))
        is_passed = source is not None and source.name == "COMMANDLINE"
        if is_passed and getattr(option, "rich_help_panel", None) == JOB_OPTIONS_PANEL:
            raise ConfigError(f"{option.opts[0]} is for a job. Add --slurm.")


def _prepare_logdir(name: str | None, logdir: Path | None, workdir: Path) -> Path:
    """Return the path to serve: `logdir`, or the updated logdir of one or all experiments."""
    if logdir:
        if name:
            raise ConfigError("give either an experiment's name or --logdir.")
        directory = workdir / logdir.expanduser()
        if not directory.is_dir():
            raise ConfigError(f"there is no directory {directory}.", "--logdir")
        return directory.absolute()
    experiments = [
        experiment
        for experiment in load_experiments([name] if name else None)
        if experiment.run_name_fields is not None
    ]
    if not experiments:
        raise ConfigError("communication tests log no steps.")
    for experiment in experiments:
        update_logdir(*rank_results(read_state(experiment).results))
    if name:
        return get_logdir(experiments[0]).absolute()
    # Serving results/ itself would make TensorBoard scan every trial's directory.
    link_directory = tensorboard_jobs.create_server_directory()
    for experiment in experiments:
        (link_directory / experiment.name).symlink_to(get_logdir(experiment).absolute())
    return link_directory


def _print_address(address: ServerAddress) -> None:
    print(f"Open {address.url}\nCtrl-C stops it.", flush=True)
