"""Shows a run's progress from background threads: bars on a terminal, plain lines elsewhere."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO, cast

from snakesweep.analysis.progress import Progress, ProgressReader
from snakesweep.analysis.reconciliation import ExperimentState
from snakesweep.views.formatting import format_byte_size, format_count
from snakesweep.views.live_region import LiveRegion, StreamProxy
from snakesweep.views.progress import format_clock_time, format_progress_line, render_bars
from snakesweep.workflow.job_logs import PACKAGE_LOGGER
from snakesweep.workflow.job_tracker import ActiveJob, JobTracker
from snakesweep.workflow.rule_catalog import RuleCatalog
from snakesweep.workflow.steps import Step

DRAW_INTERVAL_S = 0.25
MIN_READ_INTERVAL_S = 1
MAX_READ_TIME_FRACTION = 0.05
MIN_LINE_INTERVAL_S = 10  # the interval is half of the elapsed time, within these bounds
MAX_LINE_INTERVAL_S = 600
DEFAULT_TERMINAL_SIZE = os.terminal_size((80, 24))
PREPARATION_LABELS: dict[Step | None, str] = {
    Step.PREPARE_DATA: "Preparing dataset {dataset}",
    Step.SOFTWARE: "Loading the site's software",
}
STEP_LABELS = PREPARATION_LABELS | {
    Step.MERGE: "Writing the logs of {experiment}",
    Step.PLOT: "Drawing the plots of {experiment}",
}


class ProgressDisplay:
    """Reads the records in one thread, and draws the progress in another.

    An exception in either stops the display but not the run. `stop` never waits for a read.
    """

    def __init__(self, rules: RuleCatalog) -> None:
        self.tracker = JobTracker(rules, self._handle_job_start, self._handle_deployment)
        self._is_enabled = self._is_started = self._has_color = False
        self._console_handler: logging.StreamHandler[TextIO] | None = None
        self._region: LiveRegion | None = None
        self._lock = threading.RLock()  # held while writing, so that nothing follows `stop`
        self._stop_event = threading.Event()
        self._redirections = ExitStack()
        self._start_time = time.monotonic()
        self._next_line_time = self._start_time + MIN_LINE_INTERVAL_S
        self._deployment: str | None = None
        self._download_directories: Mapping[str, Path] = {}
        self._progress: dict[str, Progress] = {}
        self._completed_names: set[str] = set()  # experiments whose last plain line is printed

    def enable(
        self, console_handler: logging.StreamHandler[TextIO] | None, has_color: bool
    ) -> None:
        """Allow output. Bars need Snakemake's `console_handler`, to keep its messages above."""
        self._is_enabled = True
        self._console_handler = console_handler
        self._has_color = has_color

    def show_experiments(self, states: Sequence[ExperimentState]) -> None:
        if not self._is_enabled:
            return
        with self._stop_on_error():
            self._deployment = None
            self._download_directories = {
                key: dataset.get_source_directory(state.experiment.data_directory)
                for state in states
                for key, dataset in state.experiment.datasets.items()
                if not dataset.files
            }
            self._start_drawing()
            threading.Thread(target=self._run_read_loop, args=[states], daemon=True).start()

    def stop(self) -> None:
        """Erase the bars and restore the standard streams. Repeated calls have no effect."""
        self._stop_event.set()
        with self._lock, suppress(OSError, ValueError), self._redirections:
            if self._region:
                self._region.draw_lines([])

    @contextmanager
    def _stop_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._stop_event.is_set():
                self.stop()
                with suppress(OSError, ValueError):
                    message = f"Warning: the progress display stopped ({error!r})."
                    print(message, "The run continues: see `snakesweep status`.", file=sys.stderr)

    def _start_drawing(self) -> None:
        with self._lock:
            if self._is_started or self._stop_event.is_set():
                return
            self._is_started = True
            if self._console_handler and _is_interactive():
                self._region = LiveRegion(sys.stderr)
                self._redirect_output(self._region)
            threading.Thread(target=self._run_draw_loop, daemon=True).start()

    def _redirect_output(self, region: LiveRegion) -> None:
        """Make log records and the standard streams print above `region`, until `stop`."""

        def create_proxy(stream: TextIO) -> TextIO:
            return cast("TextIO", StreamProxy(region, stream))

        for handler in [self._console_handler, *PACKAGE_LOGGER.handlers]:
            if isinstance(handler, logging.StreamHandler):
                self._redirections.callback(handler.setStream, handler.stream)
                handler.setStream(create_proxy(handler.stream))
        self._redirections.enter_context(redirect_stdout(create_proxy(sys.stdout)))
        self._redirections.enter_context(redirect_stderr(create_proxy(sys.stderr)))

    def _handle_deployment(self, description: str) -> None:
        if self._is_enabled:
            with self._stop_on_error():
                self._deployment = description
                self._start_drawing()

    def _handle_job_start(self, job: ActiveJob) -> None:
        if self._deployment:  # `show_experiments` was not called: the run has only the user's rules
            self.stop()
        if not self._is_started or self._stop_event.is_set():
            return
        with self._stop_on_error(), self._lock:
            if self._region and job.is_user_job and job.is_local:
                self._region.draw_lines([])  # before the job writes to the terminal
            elif not self._region and job.step in PREPARATION_LABELS:
                _print_lines([f"{self._format_step(job)}..."])

    def _run_read_loop(self, states: Sequence[ExperimentState]) -> None:
        with self._stop_on_error():
            readers = {
                state.experiment.name: ProgressReader(state, self._stop_event) for state in states
            }
            while readers:
                read_start_time = time.monotonic()
                for name, reader in list(readers.items()):
                    progress = reader.read_progress()
                    if not progress:  # the display has stopped
                        return
                    self._progress = self._progress | {name: progress}
                    if progress.finished_count == progress.total:
                        del readers[name]
                now = time.monotonic()
                read_duration_s = now - read_start_time
                delay_s = read_duration_s * (1 / MAX_READ_TIME_FRACTION - 1)
                if not self._region:  # one read is enough for each plain line
                    until_line_s = self._next_line_time - now - read_duration_s
                    delay_s = max(delay_s, until_line_s - MIN_READ_INTERVAL_S)
                if self._stop_event.wait(max(MIN_READ_INTERVAL_S, delay_s)):
                    return

    def _run_draw_loop(self) -> None:
        with self._stop_on_error():
            while not self._stop_event.wait(DRAW_INTERVAL_S):
                download_sizes = self._get_download_sizes()  # file access, so not under the lock
                with self._lock:
                    if not self._stop_event.is_set():
                        self._draw_progress(download_sizes)

    def _draw_progress(self, download_sizes: Mapping[str, int]) -> None:
        now, jobs = time.monotonic(), self.tracker.list_active_jobs()
        elapsed_s = now - self._start_time
        steps = self._format_active_steps(jobs, download_sizes, now)
        has_user_output = any(job.is_user_job and job.is_local for job in jobs)
        if self._region and not has_user_output and _is_in_foreground():
            footer = [*steps, f"Elapsed {format_clock_time(elapsed_s)}"]
            lines = render_bars(self._progress, footer, _get_terminal_size(), self._has_color)
            self._region.draw_lines(lines)
        elif now >= self._next_line_time:
            _print_lines(
                [f"[{format_clock_time(elapsed_s)}] {line}" for line in self._format_lines(steps)]
            )
        else:
            return
        interval_s = min(max(MIN_LINE_INTERVAL_S, elapsed_s / 2), MAX_LINE_INTERVAL_S)
        self._next_line_time = now + interval_s

    def _format_active_steps(
        self, jobs: list[ActiveJob], download_sizes: Mapping[str, int], now: float
    ) -> list[str]:
        steps = [self._deployment] if self._deployment else []
        for job in jobs:
            if job.step in STEP_LABELS:
                size = download_sizes.get(job.wildcards.get("dataset", ""))
                details = f", {format_byte_size(size)} downloaded" if size else ""
                duration = format_clock_time(now - job.start_time)
                steps.append(f"{self._format_step(job)} ({duration}{details})")
        if remote_count := sum(not job.is_local for job in jobs):
            steps.append(f"{format_count(remote_count, 'job')} queued or running")
        return steps

    def _format_lines(self, steps: list[str]) -> list[str]:
        """Format the plain lines. An experiment with no trial left is reported once."""
        lines = []
        for name, progress in self._progress.items():
            if not (progress.is_terminal and name in self._completed_names):
                lines.append(format_progress_line(name, progress))
            if progress.is_terminal:
                self._completed_names.add(name)
        return [*lines, "; ".join(steps)] if steps else lines

    def _format_step(self, job: ActiveJob) -> str:
        return STEP_LABELS[job.step].format_map(job.wildcards)

    def _get_download_sizes(self) -> dict[str, int]:
        """Return the bytes in partial downloads, for each dataset that is being prepared."""
        sizes = {}
        for job in self.tracker.list_active_jobs():
            key = job.wildcards.get("dataset", "")
            if key in self._download_directories:
                with suppress(FileNotFoundError):  # a complete download is renamed
                    files = self._download_directories[key].glob("*.part")
                    sizes[key] = sum(file.stat().st_size for file in files)
        return sizes


def _print_lines(lines: list[str]) -> None:
    sys.stderr.write("".join(f"{line}\n" for line in lines))  # one write avoids interleaving
    sys.stderr.flush()


def _get_terminal_size() -> os.terminal_size:
    size = os.get_terminal_size(sys.stderr.fileno())
    return size if size.columns and size.lines else DEFAULT_TERMINAL_SIZE


def _is_interactive() -> bool:
    is_terminal = sys.stdout.isatty() and sys.stderr.isatty()
    is_unicode = sys.stderr.encoding.lower().startswith("utf")
    return is_terminal and is_unicode and os.environ.get("TERM") not in ("dumb", "unknown")


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:  # not the controlling terminal, so no shell shares it
        return True
