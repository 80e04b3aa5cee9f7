"""Malet in two processes, on two partitions or on one queue. WORK A B partitions|queue"""

import sys
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

from malet.experiment import Experiment

task_module, a, b, mode = sys.argv[1:]
train = import_module(task_module).train
directory = Path("experiment").absolute()
directory.mkdir()
(directory / "exp_config.yaml").write_text(
    f"work: {task_module}\ngrid:\n  a: {[*range(int(a))]}\n  b: {[*range(int(b))]}\n"
)


def run_worker(index: int) -> None:
    queue = {"configs_save": True, "filelock": True}
    options = queue if mode == "queue" else {"total_splits": 2, "curr_split": index}
    Experiment(str(directory), train, ["loss"], **options).run()


# The default start method, forkserver, would repeat the imports in each worker.
workers = [get_context("fork").Process(target=run_worker, args=[index]) for index in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
if mode != "queue":
    Experiment.resplit_logs(str(directory), 1)
rows = [line for line in (directory / "log.tsv").read_text().splitlines() if "\tC\t" in line]
directory.with_name("log.tsv").write_text("\n".join(["header", *rows, ""]))
