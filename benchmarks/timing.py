"""Runs one tool's sweep in a new directory, as a user would, and times the entire process."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
BIN_DIRECTORY = Path(sys.executable).parent
SNAKEMAKE: list[str | Path] = [
    BIN_DIRECTORY / "snakemake",
    "-s",
    BENCHMARK_DIRECTORY.parent / "Snakefile",
]
LOG_PATH = "results/e/log.tsv"
# One thread for each worker, and no telemetry from the tracker that Malet imports.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Timing:
    """The wall time and peak memory of one command."""

    seconds: float | None  # None if it timed out
    peak_mb: float  # of the largest process

    def __str__(self) -> str:
        return "timed out" if self.seconds is None else f"{self.seconds:.1f} s"


@contextmanager
def create_project(task_module: str, a: int, b: int, reuse_process: bool = False) -> Iterator[Path]:
    """Yield a directory with every tool's script, and snakesweep's grid of `a` by `b` trials."""
    with tempfile.TemporaryDirectory(prefix="benchmark-") as name:
        directory = Path(shutil.copytree(BENCHMARK_DIRECTORY / "sweep", name, dirs_exist_ok=True))
        (directory / "config").mkdir()
        (directory / "config/grid.yaml").write_text(
            f"experiments:\n  e:\n    task: {task_module}.py:train\n    split: {{workers: 2}}\n"
            f"    reuse_process: {str(reuse_process).lower()}\n"
            f"    grid: {{a: {{range: [0, {a}, 1]}}, b: {{range: [0, {b}, 1]}}}}\n"
        )
        os.sync()  # or this run would pay for writing out the last one's files
        yield directory


def time_command(command: Command, directory: Path, timeout_s: float = 900) -> Timing:
    with open(directory / "output.txt", "w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=directory,
            env=os.environ | ENVIRONMENT,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    # Unlike `wait`, this also gives the peak memory among the process and its descendants.
    while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
        if time.perf_counter() - start > timeout_s:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return Timing(None, 0)
        time.sleep(0.01)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(wait_result[1])
    if process.returncode:
        sys.exit(f"{command} failed:\n{(directory / 'output.txt').read_text()[-3000:]}")
    return Timing(seconds, wait_result[2].ru_maxrss / 1024)


def time_sweep(
    command: Command,
    task_module: str,
    a: int,
    b: int,
    timeout_s: float = 900,
    reuse_process: bool = False,
) -> Timing:
    """Time a command up to its log, and check that the log has every trial."""
    with create_project(task_module, a, b, reuse_process) as directory:
        timing = time_command(command, directory, timeout_s)
        if timing.seconds is not None:
            log = directory / (LOG_PATH if (directory / LOG_PATH).exists() else "log.tsv")
            if (row_count := len(log.read_text().splitlines()) - 1) != a * b:
                print(f"  (its log has {row_count:,} of {a * b:,} trials)")
    return timing
