"""Starts, lists and stops the TensorBoard servers that run as Slurm jobs."""

import getpass
import json
import shlex
import socket
import sys
import tempfile
import time
from pathlib import Path

lazy from pydantic import TypeAdapter

from snakesweep.exceptions import ConfigError, SlurmError, format_unknown_name
from snakesweep.filesystem import SCRATCH_DIRECTORY, read_last_line
from snakesweep.model.job import ResourceRequest
from snakesweep.runtime.environment import MODULE_FUNCTION
from snakesweep.slurm.servers import (
    SERVER_LOG_NAME,
    ServerJob,
    list_server_jobs,
    stop_servers,
    submit_server,
)
lazy from snakesweep.plan.schema import Megabytes, Minutes
lazy from snakesweep.plan.site import load_site
lazy from snakesweep.plan.validation import validate_value
lazy from snakesweep.plan.yaml_loader import YamlNode
lazy from snakesweep.trackers.tensorboard_server import ServerAddress

SERVER_MODULE = "snakesweep.trackers.tensorboard_server"
SERVERS_DIRECTORY = SCRATCH_DIRECTORY / "tensorboard"
ADDRESS_FILE_NAME = "address.json"
MIN_POLL_INTERVAL_S = 0.5
MAX_POLL_INTERVAL_S = 10
POLL_BACKOFF_FACTOR = 1.2
NO_JOB_MESSAGE = "No TensorBoard job is running."


def build_resource_request(
    cpus: int,
    gpus: int,
    memory: str,
    time_limit: str,
    account: str | None,
    partition: str | None,
    reservation: str | None,
) -> ResourceRequest:
    """Return the request for these options, where None selects the site file's value."""
    site = load_site()
    memory_node, time_node = YamlNode(memory, "--mem", None), YamlNode(time_limit, "--time", None)
    return ResourceRequest(
        cpus=cpus,
        gpus=gpus,
        mem_mb=validate_value(TypeAdapter(Megabytes), memory, memory_node),
        time_limit_minutes=validate_value(TypeAdapter(Minutes), time_limit, time_node),
        account=account or site.account,
        partition=partition or site.partition,
        reservation=reservation or site.reservation,
        # The site's QOS and constraint may be invalid in another partition.
        qos=None if partition else site.qos,
        constraint=None if partition else site.constraint,
        sbatch=site.sbatch,
    )


def serve_as_job(
    arguments: list[str], request: ResourceRequest, modules: list[str], workdir: Path
) -> None:
    """Submit a server with TensorBoard's `arguments`, and print its address once it listens."""
    if not workdir.is_dir():  # Slurm would start the job in /tmp
        raise ConfigError(f"there is no directory {workdir}.", "--workdir")
    directory = create_server_directory()
    script = _build_job_script(directory / ADDRESS_FILE_NAME, arguments, modules)
    job_id = submit_server(script, request, directory, workdir.absolute())
    print(
        f"Submitted job {job_id}. Ctrl-C ends this wait, and leaves the job to --list and --stop."
    )
    if job := _wait_for_address(job_id):
        print(_format_job(job))
        return
    log = directory / SERVER_LOG_NAME
    cause = read_last_line(log) or "it was cancelled"
    raise SlurmError(f"job {job_id} ended before it served: {cause}\nIts log is {log}.")


def print_server_jobs() -> None:
    print("\n".join(map(_format_job, list_server_jobs())) or NO_JOB_MESSAGE)


def stop_server_jobs(job_id: str) -> None:
    """Cancel the server job `job_id`, or all of them if it is "all"."""
    job_ids = [job.id for job in list_server_jobs()]
    if job_id != "all":
        if job_id not in job_ids:
            raise ConfigError(format_unknown_name("TensorBoard job", job_id, ["all", *job_ids]))
        job_ids = [job_id]
    if not job_ids:
        print(NO_JOB_MESSAGE)
        return
    stop_servers(job_ids)
    print(f"Stopped job {', '.join(job_ids)}.")


def create_server_directory() -> Path:
    """Create a directory that only this user can open, since it may hold a server's token."""
    SERVERS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(dir=SERVERS_DIRECTORY)).absolute()


def _build_job_script(address_path: Path, arguments: list[str], modules: list[str]) -> str:
    commands = [MODULE_FUNCTION] if modules else []
    for module in modules:
        error = shlex.quote(f"module {module} did not load.")
        commands.append(f"{{ module load {shlex.quote(module)} || ! echo {error}; }}")
    server = [sys.executable, "-P", "-m", SERVER_MODULE, str(address_path)]
    commands.append(f"exec {shlex.join([*server, '--bind_all', '--port=0', *arguments])}")
    return f"#!/bin/bash\n{' && '.join(commands)}\n"


def _wait_for_address(job_id: str) -> ServerJob | None:
    """Return the job once it has written its address, or None if it ends first."""
    interval_s, printed_reason = MIN_POLL_INTERVAL_S, None
    while job := next((job for job in list_server_jobs() if job.id == job_id), None):
        if _read_address(job):
            return job
        if job.state == "PENDING" and job.reason not in (printed_reason, "None"):
            printed_reason = job.reason
            print(f"Waiting in Slurm's queue ({job.reason})", flush=True)
        interval_s = min(POLL_BACKOFF_FACTOR * interval_s, MAX_POLL_INTERVAL_S)
        time.sleep(interval_s)
    return None


def _read_address(job: ServerJob) -> ServerAddress | None:
    # Listing the directory refreshes NFS's cached result that the file is missing.
    for path in job.directory.glob("*.json"):
        if path.name == ADDRESS_FILE_NAME:
            return ServerAddress(*json.loads(path.read_bytes()))
    return None


def _format_job(job: ServerJob) -> str:
    address = _read_address(job)
    if not address:
        status = "starting" if job.state == "RUNNING" else f"waiting ({job.reason})"
        return f"Job {job.id}: {status}"
    host, port, login = address.host, address.port, f"{getpass.getuser()}@{socket.getfqdn()}"
    return (
        f"Job {job.id}: TensorBoard on {host}, with {job.remaining_time} left\n"
        f"  On your own machine, run: ssh -N -L {port}:{host}:{port} {login}\n"
        f"  Then open: {address.url}"
    )
