"""Runs checks in processes of their own, each with a timeout, and prints each result as it ends."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Literal

Status = Literal["PASS", "FAIL", "TIMEOUT", "SKIP"]

POLL_INTERVAL_S = 0.1
TRACEBACK_TIMEOUT_S = 0.3


@dataclass
class RunningCheck:
    """The process, log file and deadline of a check that has started."""

    name: str
    process: BaseProcess
    log_path: Path
    start_time: float
    deadline: float


@dataclass
class CheckRunner:
    """Runs checks concurrently, and collects their statuses by name."""

    run_check: Callable[[str, Path], None]  # takes the check's name and an empty directory
    directory: Path
    deadline: float  # of all checks, by `time.monotonic`
    statuses: dict[str, Status] = field(default_factory=dict)

    def run_checks(self, names: Iterable[str], concurrency: int, timeout_s: float) -> None:
        pending = deque(names)
        running: list[RunningCheck] = []
        try:
            while pending or running:
                while pending and len(running) < concurrency:
                    if time.monotonic() < self.deadline:
                        running.append(self._start_check(pending.popleft(), timeout_s))
                    else:
                        self.report_status(pending.popleft(), "TIMEOUT", 0, "no time left to start")
                wait([check.process.sentinel for check in running], POLL_INTERVAL_S)
                for check in list(running):
                    if not check.process.is_alive() or time.monotonic() > check.deadline:
                        running.remove(check)
                        self._finish_check(check)
        finally:
            for check in running:
                kill_process_group(check.process)

    def report_status(self, name: str, status: Status, elapsed_s: float, output: str) -> None:
        self.statuses[name] = status
        lines = [f"{status} {name} ({elapsed_s:.1f} s)", *output.splitlines()]
        print("\n    ".join(lines), flush=True)

    def _start_check(self, name: str, timeout_s: float) -> RunningCheck:
        (directory := self.directory / name.replace(":", "-")).mkdir()
        (log_path := directory / "check.log").touch()
        # A fork inherits the imports. The parent never initializes CUDA, so each check can.
        process = multiprocessing.get_context("fork").Process(
            target=self._run_in_child, args=(name, log_path)
        )
        process.start()
        now = time.monotonic()
        return RunningCheck(name, process, log_path, now, min(now + timeout_s, self.deadline))

    def _run_in_child(self, name: str, log_path: Path) -> None:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.stdout = sys.stderr = log = log_path.open("a", buffering=1)
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        faulthandler.register(signal.SIGQUIT, log, all_threads=False)
        self.run_check(name, log_path.parent)

    def _finish_check(self, check: RunningCheck) -> None:
        process, elapsed_s = check.process, time.monotonic() - check.start_time
        status: Status = "PASS" if process.exitcode == 0 else "FAIL"
        if process.pid and process.is_alive():
            status = "TIMEOUT"
            os.kill(process.pid, signal.SIGQUIT)  # logs a traceback of where it is
            process.join(TRACEBACK_TIMEOUT_S)
        kill_process_group(process)
        self.report_status(
            check.name, status, elapsed_s, check.log_path.read_text(errors="replace")
        )


def kill_process_group(process: BaseProcess) -> None:
    if process.pid:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()  # in case it has not yet called `setsid`
    process.join()
