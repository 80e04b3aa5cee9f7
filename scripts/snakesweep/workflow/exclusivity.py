"""Keeps a controller from duplicating the jobs of another one, running or killed."""

import atexit
import os
import time
from collections.abc import Collection

from snakesweep.exceptions import SlurmError, StorageError
from snakesweep.model.experiment import Experiment
from snakesweep.slurm.client import QueuedJob, list_queued_jobs
from snakesweep.store.store import Store
from snakesweep.views.formatting import format_count
from snakesweep.workflow import paths

LEASE_RETRY_INTERVAL_S = 0.2


def acquire_controller_lease(experiment: Experiment) -> None:
    """Hold the experiment's controller lease until this process exits.

    If its owner was killed on another host, this waits about 30 s for the lease to expire.
    """
    lease = Store(experiment.directory).get_lease("controller")
    while not lease.try_acquire():
        if lease.has_seen_renewal:
            raise StorageError(
                f"{experiment.name}: another Snakemake is running it. Wait for that one, or "
                "run other experiments with `snakemake NAME`."
            )
        time.sleep(LEASE_RETRY_INTERVAL_S)
    atexit.register(lease.release)


def filter_experiment_jobs(experiment_name: str, queued_jobs: list[QueuedJob]) -> list[QueuedJob]:
    """Return the experiment's jobs, excluding those of other projects that use its name."""
    return [
        job
        for job in queued_jobs
        if job.experiment_name == experiment_name
        and os.path.isdir(paths.RUN_DIRECTORY.format(run=job.run_id))
    ]


def check_no_orphaned_jobs(experiment_names: Collection[str]) -> None:
    """Raise `SlurmError` if a killed controller's jobs are still queued or running.

    Snakemake cannot adopt them, and would submit each again.
    """
    queued_jobs = list_queued_jobs()
    orphans = [
        job
        for name in experiment_names
        for job in filter_experiment_jobs(name, queued_jobs)
        if job.has_controller
    ]
    if orphans:
        raise SlurmError(
            f"an earlier run still has {format_count(len(orphans), 'job')} queued or running: "
            "start again when `squeue --me` shows none, or after "
            f"`scancel --name={orphans[0].name}`."
        )
