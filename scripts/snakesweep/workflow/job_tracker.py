"""Tracks the active jobs from Snakemake's log events, without a call to Slurm."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from snakesweep.workflow.rule_catalog import RuleCatalog
from snakesweep.workflow.snakemake_patches.log_events import EventKind, LogEvent, parse_log_record
from snakesweep.workflow.steps import Step


@dataclass(frozen=True)
class ActiveJob:
    """A job that is queued or running."""

    step: Step | None  # None for rule `all` and for the user's rules
    wildcards: Mapping[str, str]
    is_user_job: bool
    is_local: bool
    start_time: float  # on the monotonic clock


class JobTracker(logging.Filter):
    """A filter on the logger that rejects nothing. It sees each record before any handler does."""

    def __init__(
        self,
        rules: RuleCatalog,
        on_job_start: Callable[[ActiveJob], None],
        on_deployment: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._rules = rules
        self._on_job_start = on_job_start
        self._on_deployment = on_deployment
        self._active_jobs: dict[int, ActiveJob] = {}
        self.user_job_ids: set[int] = set()
        self.is_interrupted = False  # by Ctrl-C

    def list_active_jobs(self) -> list[ActiveJob]:
        """Return the queued and running jobs. Any thread may call this."""
        return list(self._active_jobs.copy().values())

    def filter(self, record: logging.LogRecord) -> bool:
        event = parse_log_record(record)
        match event.kind:
            case EventKind.JOB_STARTED:
                self._add_job(event)
            case EventKind.JOB_FINISHED | EventKind.JOB_FAILED | EventKind.GROUP_FAILED:
                for job_id in event.job_ids:
                    self._active_jobs.pop(job_id, None)
            case EventKind.DEPLOYMENT:
                self._on_deployment(event.message.rstrip("."))
            case EventKind.INTERRUPT:
                self.is_interrupted = True
        return True

    def _add_job(self, event: LogEvent) -> None:
        [job_id] = event.job_ids
        job = ActiveJob(
            step=self._rules.get_step(event.rule),
            wildcards=event.wildcards,
            is_user_job=self._rules.is_user_rule(event.rule),
            is_local=event.is_local,
            start_time=time.monotonic(),
        )
        self._active_jobs[job_id] = job
        if job.is_user_job:
            self.user_job_ids.add(job_id)
        self._on_job_start(job)
