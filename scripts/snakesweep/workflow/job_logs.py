"""The log files of a run's jobs: tracing into them, reading an error, and deleting them."""

import logging
from pathlib import Path
lazy import glob
lazy import shutil

from snakesweep.filesystem import OUTPUT_PREFIX
from snakesweep.log_setup import LINE_FORMAT
from snakesweep.workflow import paths

PACKAGE_LOGGER = logging.getLogger("snakesweep")


def is_tracing() -> bool:
    """Return whether `SNAKESWEEP_LOG_LEVEL` is INFO or DEBUG."""
    return PACKAGE_LOGGER.isEnabledFor(logging.INFO)


def append_trace_to(path: Path) -> None:
    """Also append trace lines to `path`, if tracing is on.

    Snakemake deletes a job's log each time that the job starts, so the log loses the trace of a
    requeue or a resubmission.
    """
    if is_tracing():
        handler = logging.FileHandler(path, delay=True)
        handler.setFormatter(logging.Formatter(LINE_FORMAT))
        PACKAGE_LOGGER.addHandler(handler)


def read_error_line(log: Path) -> str:
    """Return the last line of `log` that is neither blank nor a trace line, or ""."""
    error_line = ""
    with open(log, errors="replace") as file:
        for line in file:
            if line.strip() and not line.startswith(OUTPUT_PREFIX):
                error_line = line
    return error_line.strip()


def has_job_logs(run_id: str) -> bool:
    directory = Path(paths.RUN_DIRECTORY.format(run=run_id))
    return any(path.suffix in paths.LOG_SUFFIXES for path in directory.rglob("*"))


def delete_run_files(run_id: str) -> None:
    """Delete the run's plan files, flag files and logs, including Slurm's."""
    for pattern in (paths.RUN_DIRECTORY, paths.SLURM_LOG_DIRECTORIES):
        for directory in glob.glob(pattern.format(run=run_id)):
            shutil.rmtree(directory, ignore_errors=True)
