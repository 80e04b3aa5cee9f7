"""Runs one trial in the terminal for `snakesweep try`, and keeps no results."""

import tempfile
from dataclasses import replace

from snakesweep.exceptions import ConfigError, TrialError
from snakesweep.model.experiment import Experiment, TrialSpec
from snakesweep.model.job import ResourceRequest
from snakesweep.model.record import TrialStatus
from snakesweep.store.store import Store
from snakesweep.values import Value
from snakesweep.worker.attempt import LeasedTrial
from snakesweep.worker.executor import TrialExecutor
from snakesweep.worker.launcher import Allocation


def run_in_foreground(
    experiment: Experiment, trial: TrialSpec, request: ResourceRequest, debug: bool
) -> dict[str, Value]:
    """Run `trial` in a temporary results directory, and return the last value of each metric.

    `timeout`, pruning and TensorBoard output are disabled. Raises `TrialError` if the trial fails.
    """
    rank_count = experiment.task.get_layout(trial.config).rank_count
    if debug and rank_count > 1:
        raise ConfigError(f"--pdb needs a single rank, but ranks={rank_count}. Add ranks=1.")
    with tempfile.TemporaryDirectory(prefix="snakesweep-try-") as results_directory:
        experiment = replace(
            experiment, results_directory=results_directory, timeout_s=None, run_name_fields=None
        )
        directory = Store(experiment.directory).get_trial_directory(trial.id)
        directory.create()
        executor = TrialExecutor(
            experiment, "try", Allocation(request), is_interactive=True, debug=debug
        )
        try:
            [record] = executor.run_stack([LeasedTrial(trial, directory, previous_record=None)])
        except BaseException:
            executor.close(abort=True)
            raise
        executor.close()
    if record.status == TrialStatus.FAILED:
        raise TrialError(f"the trial failed: {record.error}")
    return record.metrics
