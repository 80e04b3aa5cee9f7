"""`snakesweep status`: prints the progress of experiments from their records."""

import sys
import time
from functools import lru_cache
from typing import Annotated
lazy import json
lazy from glob import glob

import typer

from snakesweep.cli.arguments import NamesArgument
from snakesweep.exceptions import SlurmError
lazy from snakesweep.analysis.progress import Progress, compute_progress
lazy from snakesweep.analysis.reconciliation import ExperimentState, read_state
lazy from snakesweep.model.record import TrialStatus
lazy from snakesweep.slurm.client import QueuedJob, list_queued_jobs
lazy from snakesweep.views.status import format_status
lazy from snakesweep.workflow import paths
lazy from snakesweep.workflow.exclusivity import filter_experiment_jobs
lazy from snakesweep.workflow.loading import load_experiments

CLEAR_SCREEN = "\x1b[H\x1b[J"
MIN_REFRESH_INTERVAL_S = 2
SLURM_POLL_INTERVAL_S = 30
# A large sweep is read less often, which limits the load on a shared file system.
SLEEP_TO_READ_RATIO = 4


def show_status(
    names: NamesArgument = None,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh until the run ends.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="One line of JSON.")] = False,
) -> None:
    """Show progress, the time left, the best config so far, and failures."""
    experiments = load_experiments(names)
    while True:
        start_time = time.monotonic()
        states = {experiment.name: read_state(experiment) for experiment in experiments}
        progress_by_name = {name: compute_progress(state) for name, state in states.items()}
        if as_json:
            print(_format_json(progress_by_name), flush=True)
        else:
            if watch and sys.stdout.isatty():
                print(CLEAR_SCREEN, end="")
            print(_format_text(states, progress_by_name), flush=True)
        if not watch or all(progress.is_terminal for progress in progress_by_name.values()):
            return
        read_duration_s = time.monotonic() - start_time
        time.sleep(max(MIN_REFRESH_INTERVAL_S, SLEEP_TO_READ_RATIO * read_duration_s))


def _format_json(progress_by_name: dict[str, Progress]) -> str:
    encoded = json.dumps({name: progress.to_dict() for name, progress in progress_by_name.items()})
    # A config may hold infinities, which strict JSON lacks. They become strings.
    return json.dumps(json.loads(encoded, parse_constant=str))


def _format_text(states: dict[str, ExperimentState], progress_by_name: dict[str, Progress]) -> str:
    # Slurm is asked only to explain why an experiment has pending trials but no running one.
    has_idle_experiment = any(
        progress.counts[TrialStatus.PENDING] and not progress.counts[TrialStatus.RUNNING]
        for progress in progress_by_name.values()
    )
    interval_index = int(time.monotonic() // SLURM_POLL_INTERVAL_S)
    queued_jobs = _poll_queued_jobs(interval_index) if has_idle_experiment else []
    return "\n\n".join(
        format_status(state, progress_by_name[name], filter_experiment_jobs(name, queued_jobs))
        for name, state in states.items()
    )


@lru_cache(maxsize=1)
def _poll_queued_jobs(_interval_index: int) -> list[QueuedJob]:
    """Return the user's jobs, or none without Slurm. The argument is only the cache key."""
    if not glob(paths.RUN_DIRECTORY.format(run="*")):
        return []
    try:
        return list_queued_jobs()
    except SlurmError:
        return []
