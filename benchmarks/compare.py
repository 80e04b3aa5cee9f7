"""Times snakesweep beside its peers, with two workers each. See docs/performance.md.

python benchmarks/compare.py --peers PYTHON [CASE ...]
"""

import argparse
from collections.abc import Callable
from functools import partial

from timing import (
    BENCHMARK_DIRECTORY,
    BIN_DIRECTORY,
    LOG_PATH,
    SNAKEMAKE,
    Command,
    Timing,
    create_project,
    time_command,
    time_sweep,
)

SNAKESWEEP_COMMAND: Command = [*SNAKEMAKE, "--cores", "2", LOG_PATH]
REUSE_PROCESS = "snakesweep, reuse_process"
MALET_QUEUE_TIMEOUT_S = 120  # it can hang
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
SUBMITIT = ["hydra/launcher=submitit_slurm", "hydra.launcher.array_parallelism=2"]


def compare_commands(
    title: str, task_module: str, a: int, b: int, commands: dict[str, Command]
) -> None:
    print(f"\n{title}")
    baseline = None
    for name, command in commands.items():
        timeout_s = MALET_QUEUE_TIMEOUT_S if "queue" in name else 900
        timing = time_sweep(
            command, task_module, a, b, timeout_s, reuse_process=name == REUSE_PROCESS
        )
        baseline = baseline or timing
        print_timing(name, timing, baseline)


def print_timing(name: str, timing: Timing, baseline: Timing) -> None:
    ratio = (
        f" ({timing.seconds / baseline.seconds:.1f} x)"
        if timing.seconds and baseline.seconds
        else ""
    )
    print(f"  {name}: {timing}{ratio}", flush=True)


def build_commands(python: str, task_module: str, a: int, b: int) -> dict[str, Command]:
    size = [task_module, str(a), str(b)]
    hydra = [
        python,
        "with_hydra.py",
        "-m",
        f"+work={task_module}",
        f"+a=range({a})",
        f"+b=range({b})",
    ]
    return {
        "snakesweep": SNAKESWEEP_COMMAND,
        REUSE_PROCESS: SNAKESWEEP_COMMAND,
        "bare process pool": [python, "with_pool.py", *size],
        "Optuna": [python, "with_optuna.py", *size],
        "Malet, partitions": [python, "with_malet.py", *size, "partitions"],
        "Malet, queue": [python, "with_malet.py", *size, "queue"],
        "Hydra, joblib": [*hydra, *JOBLIB],
        "Hydra, submitit": [*hydra, *SUBMITIT],
        "snakesweep, Slurm": [
            *SNAKEMAKE,
            "--profile",
            BENCHMARK_DIRECTORY.parent / "slurm",
            LOG_PATH,
        ],
    }


def run_case(title: str, task_module: str, a: int, b: int, names: list[str], python: str) -> None:
    commands = build_commands(python, task_module, a, b)
    compare_commands(title, task_module, a, b, {name: commands[name] for name in names})


def time_dry_run(_python: str) -> None:
    print("\nDry run of 50,000 trials")
    with create_project("empty", 250, 200) as directory:
        baseline = time_command([*SNAKEMAKE, "--dry-run"], directory)
        print_timing("snakesweep, split", baseline, baseline)
        plain: Command = [BIN_DIRECTORY / "snakemake", "-s", "plain.smk", "--dry-run"]
        print_timing("plain Snakefile", time_command(plain, directory), baseline)


def time_scaling(_python: str) -> None:
    steps: dict[str, Command] = {
        "run": SNAKESWEEP_COMMAND,
        "merge": [BIN_DIRECTORY / "snakesweep", "merge"],
        "status": [BIN_DIRECTORY / "snakesweep", "status"],
        "plots, logdir and report": [BIN_DIRECTORY / "snakesweep", "plot", "e"],
        "rerun with nothing to do": SNAKESWEEP_COMMAND,
    }
    for a in (100, 1000):
        print(f"\n{a * 100:,} empty trials")
        with create_project("empty", a, 100) as directory:
            for name, command in steps.items():
                timing = time_command(command, directory)
                print(f"  {name}: {timing}, {timing.peak_mb:.0f} MB", flush=True)
            entry_count = sum(1 for _ in (directory / "results/e/trials").rglob("*"))
            print(f"  files and directories for each trial: {entry_count / (a * 100):g}")


LOCAL_MODES = ["snakesweep", REUSE_PROCESS]
SLOW_PEERS = ["Malet, partitions", "Malet, queue", "Hydra, joblib"]
CASES: dict[str, Callable[[str], None]] = {
    "empty": partial(run_case, "10,000 empty trials", "empty", 100, 100, [*LOCAL_MODES, "Optuna"]),
    "few-empty": partial(
        run_case, "1,000 empty trials", "empty", 10, 100, [*LOCAL_MODES, *SLOW_PEERS]
    ),
    "torch": partial(
        run_case,
        "400 small torch trials",
        *("mlp", 20, 20),
        [*LOCAL_MODES, "bare process pool", "Optuna", "Malet, partitions", "Hydra, joblib"],
    ),
    "slurm": partial(
        run_case, "100 on Slurm", "mlp", 10, 10, ["snakesweep, Slurm", "Hydra, submitit"]
    ),
    "dry-run": time_dry_run,
    "scaling": time_scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has requirements.txt")
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        CASES[name](arguments.peers)
