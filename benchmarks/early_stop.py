"""A real sweep in full, with `early_stop`, and with Optuna's pruning. See docs/performance.md.

    python benchmarks/early_stop.py TASK DATA DIRECTORY

A config's quality and cost are its means over full sweeps with five seeds. The halved sweeps have
five other seeds, and their compute is the fraction of that cost that their epochs represent.
Sweeps that DIRECTORY holds already are not run again.
"""

import csv
import json
import shutil
import sys
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from snakesweep.analysis.selection_warnings import is_within_noise
from snakesweep.analysis.summary import MetricStatistics
from snakesweep.tasks.data.discovery import locate_dataset
from snakesweep.tasks.data.prepare import ensure_dataset_prepared
from snakesweep.tasks.registry import TRAINING_TASKS
from snakesweep.values import Config
from timing import BENCHMARK_DIRECTORY, LOG_PATH, SNAKEMAKE, Command, time_command

REPEAT_COUNT = 5
EXPERIMENTS: dict[str, Config] = {
    "logreg": {
        "fixed": {"epochs": 27, "schedule": "cosine"},
        "grid": {
            "lr": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0],
            "momentum": [0.0, 0.9],
            "weight_decay": [1e-5, 1e-2],
            "batch_size": [100, 400],
        },
        "objective": {"metric": "val_accuracy", "mode": "max"},
        "early_stop": {"min_step": 2, "factor": 3},
    },
    "resnet20": {
        "fixed": {"size": "small", "epochs": 48, "val_fraction": 0.3},
        "grid": {
            "lr": [0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 1.0, 3.0],
            "momentum": [0.0, 0.9],
            "weight_decay": [1e-4, 1e-2],
            "batch_size": [64, 256],
        },
        "objective": {"metric": "val_loss", "mode": "min"},
        "early_stop": {"min_step": 3, "factor": 4, "by": {"metric": "train_loss", "mode": "min"}},
    },
}


class TrialMeasurement(NamedTuple):
    """The result and cost of one trial."""

    score: float | None  # if it finished. Lower is better.
    epochs: int
    seconds: float


class SweepMeasurement(NamedTuple):
    """The trials of one sweep, by their grid values, and its wall time."""

    runs: dict[tuple[float, ...], TrialMeasurement]
    wall_s: float


def run_sweep(experiment: Config, tool: str, directory: Path) -> float:
    """Run `experiment` with `tool`, and return the wall time in seconds."""
    builtin = TRAINING_TASKS[experiment["task"]]
    dataset = locate_dataset(builtin.data_format, experiment["fixed"]["data"], None)
    ensure_dataset_prepared(dataset, data_directory := str(directory / "resources"))
    if tool == "Optuna":
        fixed = experiment["fixed"] | {"data": str(dataset.get_prepared_directory(data_directory))}
        script = BENCHMARK_DIRECTORY / "sweep" / "with_optuna_pruning.py"
        command: Command = [sys.executable, script, json.dumps(experiment | {"fixed": fixed})]
    else:
        experiment = experiment | {"split": {"workers": 2}, "stack": False}
        experiment |= {"early_stop": False} if tool == "full" else {}
        (directory / "config").mkdir()
        (directory / "config/grid.yaml").write_text(json.dumps({"experiments": {"e": experiment}}))
        command = [*SNAKEMAKE, "--cores", "2", LOG_PATH]
    wall_s = time_command(command, directory, timeout_s=3600).seconds
    assert wall_s
    return wall_s


def load_or_run_sweep(experiment: Config, tool: str, directory: Path) -> SweepMeasurement:
    if not (timing := directory / "seconds.txt").exists():
        shutil.rmtree(directory, ignore_errors=True)
        timing.write_text(str(run_sweep(experiment, tool, directory)))
    rows = _read_table(directory / ("log.tsv" if tool == "Optuna" else LOG_PATH))
    if tool != "Optuna":
        steps = Counter(
            row["trial"] for row in _read_table((directory / LOG_PATH).with_name("curves.tsv"))
        )
        rows = [row | {"epochs": str(steps[row["trial"]])} for row in rows]
    metric, mode = experiment["objective"].values()
    runs = {
        tuple(float(row[name]) for name in experiment["grid"]): TrialMeasurement(
            float(row[metric]) * (1 if mode == "min" else -1) if row["status"] == "done" else None,
            int(row["epochs"]),
            float(row["duration_s"]),
        )
        for row in rows
    }
    return SweepMeasurement(runs, float(timing.read_text()))


def print_report(sweeps: dict[str, list[SweepMeasurement]]) -> None:
    full = {config: [s.runs[config] for s in sweeps["full"]] for config in sweeps["full"][0].runs}
    epoch_s = {config: fmean(r.seconds / r.epochs for r in runs) for config, runs in full.items()}
    full_sweep_s = sum(fmean(run.seconds for run in runs) for runs in full.values())
    quality = {
        config: MetricStatistics(fmean(scores), stdev(scores), REPEAT_COUNT)
        for config, runs in full.items()
        if len(scores := [run.score for run in runs if run.score is not None]) == REPEAT_COUNT
    }
    best = min(quality.values())
    within_noise = [
        config for config, statistics in quality.items() if is_within_noise(best, statistics)
    ]
    print(
        f"The best has {abs(best.mean):.4f} ± {best.std:.4f}. {len(within_noise)} are within noise."
    )
    for tool, repeats in sweeps.items():
        print(f"\n{tool}: {fmean(each.wall_s for each in repeats):.1f} s of wall time")
        for runs, _ in repeats:
            compute_fraction = (
                sum(run.epochs * epoch_s[config] for config, run in runs.items()) / full_sweep_s
            )
            _, best_config = min((run.score, c) for c, run in runs.items() if run.score is not None)
            mean = f"{abs(quality[best_config].mean):.4f}" if best_config in quality else "unstable"
            comparison = "within" if best_config in within_noise else "outside"
            print(f"  {compute_fraction:.1%}: {best_config}, {mean}, {comparison}")


def main(task: str, data: str, root: str) -> None:
    sweeps: dict[str, list[SweepMeasurement]] = defaultdict(list)
    for repeat in range(REPEAT_COUNT):
        for tool in ("full", "early_stop", "Optuna"):
            seed = repeat if tool == "full" else repeat + REPEAT_COUNT
            source = str(Path(data).absolute()) if Path(data).exists() else data
            fixed = EXPERIMENTS[task]["fixed"] | {"data": source, "seed": seed}
            experiment = EXPERIMENTS[task] | {"task": task, "fixed": fixed}
            sweeps[tool].append(
                load_or_run_sweep(experiment, tool, Path(root, f"{tool}-{seed}").absolute())
            )
    print_report(sweeps)


def _read_table(path: Path) -> list[dict[str, str]]:
    with open(path) as file:
        return list(csv.DictReader(file, delimiter="\t"))


if __name__ == "__main__":
    main(*sys.argv[1:])
