"""Compares a communication test's times with a bare loop over the same collective.

    python benchmarks/communication.py

Both run in the same two ranks, in alternating rounds, since the variance between process starts
exceeds the difference to be measured.
"""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

CALL_COUNTS_BY_SIZE = {8: 2000, 2**13: 1000, 2**20: 50, 2**25: 3}  # bytes: calls per round
ROUND_COUNT = 41


def create_bare_loop(backend: str, size: int) -> Callable[[int], float]:
    """Return a function that times all-reduce calls made directly on `backend`."""
    import numpy as np
    import torch
    from torch import distributed

    tensor, array = torch.zeros(size // 4), np.zeros(size // 4, dtype=np.float32)

    def time_gloo(call_count: int) -> float:
        distributed.barrier()
        start = time.perf_counter()
        for _ in range(call_count):
            distributed.all_reduce(tensor)
        return (time.perf_counter() - start) / call_count

    def time_mpi(call_count: int) -> float:
        from mpi4py import MPI

        world = MPI.COMM_WORLD
        world.Barrier()
        start = time.perf_counter()
        for _ in range(call_count):
            world.Allreduce(MPI.IN_PLACE, array)
        return (time.perf_counter() - start) / call_count

    return time_gloo if backend == "gloo" else time_mpi


def compare_timers(config: Mapping[str, Any], trial: Any) -> None:
    from snakesweep.tasks.communication.collectives import CollectiveFactory
    from snakesweep.tasks.communication.measurement import CollectiveTimer

    timer = CollectiveTimer(trial.group, "cpu")
    for size, call_count in CALL_COUNTS_BY_SIZE.items():
        operation = CollectiveFactory(trial.group, "fp32", "cpu").all_reduce(size // 4)
        assert not operation.count_mismatches()
        bare = create_bare_loop(config["backend"], size)
        rounds = [
            (timer.measure_mean_s(operation.execute, call_count), bare(call_count))
            for _ in range(ROUND_COUNT)
        ]
        ours_us, bare_us = (1e6 * statistics.median(each) for each in zip(*rounds, strict=True))
        ratio = statistics.median(ours / theirs for ours, theirs in rounds)
        trial.log(size, backend=config["backend"], ours_us=ours_us, bare_us=bare_us, ratio=ratio)


def main() -> None:
    with tempfile.TemporaryDirectory() as project:
        entry = (
            f"task: {os.path.abspath(__file__)}:compare_timers, "
            "grid: {backend: [gloo, mpi], ranks: 2}"
        )
        Path(project, "config").mkdir()
        Path(project, "config/grid.yaml").write_text(f"experiments: {{e: {{{entry}}}}}")
        worker = [sys.executable, "-m", "snakesweep", "worker", "e"]
        subprocess.run(worker, cwd=project, check=True, stdout=subprocess.DEVNULL)
        with open(Path(project, "results/e/curves.tsv")) as file:
            for _, size, backend, *numbers in list(csv.reader(file, delimiter="\t"))[1:]:
                ours, bare, ratio = map(float, numbers)
                print(f"{backend}, {size} bytes: {ours:.2f} µs, bare {bare:.2f} µs, {ratio:.2f}x")


if __name__ == "__main__":
    main()
