"""Optuna's grid sampler on a journal file, in two processes. WORK A B"""

import sys
from importlib import import_module
from multiprocessing import get_context
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend

task_module, *sizes = sys.argv[1:]
train = import_module(task_module).train
space = {name: list(range(int(size))) for name, size in zip("ab", sizes, strict=True)}
optuna.logging.set_verbosity(optuna.logging.ERROR)


def open_study() -> Any:
    storage = optuna.storages.JournalStorage(JournalFileBackend("journal.log"))
    sampler = optuna.samplers.GridSampler(space)
    return optuna.create_study(
        study_name="s", storage=storage, sampler=sampler, load_if_exists=True
    )


def objective(trial: Any) -> Any:
    return train({name: trial.suggest_int(name, 0, len(space[name]) - 1) for name in space})["loss"]


def run_worker() -> None:
    open_study().optimize(objective)


# The default start method, forkserver, would repeat the imports in each worker.
workers = [get_context("fork").Process(target=run_worker) for _ in range(2)]
open_study()
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
open_study().trials_dataframe().drop_duplicates(["params_a", "params_b"]).to_csv(
    "log.tsv", sep="\t"
)
