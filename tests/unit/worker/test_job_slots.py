"""A job with several workers on one GPU."""

import pytest

from snakesweep.model.job import ResourceRequest
from snakesweep.worker.circuit_breaker import CircuitOpenError
from snakesweep.worker.job import run_job
from snakesweep.worker.worker import Worker


def test_run_job_with_open_circuit_in_first_slot_raises_error_of_second(project, monkeypatch):
    def run_queue(_worker, _trials, start_index, _get_next_trials):
        raise OSError("disk failure") if start_index else CircuitOpenError

    monkeypatch.setattr(Worker, "run_queue", run_queue)
    project.write_experiment()
    experiment = project.load_planner().experiment
    with pytest.raises(OSError, match="disk failure"):
        run_job(
            experiment,
            experiment.trials,
            ResourceRequest(trials_per_gpu=2),
            name="run/job",
            queue_id="queue",
            create_circuit_breaker=lambda: None,
        )
