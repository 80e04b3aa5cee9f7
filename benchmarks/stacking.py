"""64 configs of `logreg` on 2,000 dense features, as one stack and one after another.

    python benchmarks/stacking.py

Both run through Snakemake with one worker on one core, with their evaluations and checkpoints.
"""

import csv
import json
import tempfile
from pathlib import Path

import numpy as np

from snakesweep.tasks.data.discovery import locate_dataset
from snakesweep.tasks.data.prepare import ensure_dataset_prepared
from timing import LOG_PATH, SNAKEMAKE, time_command

ROW_COUNT, FEATURE_COUNT = 40_000, 2000
GRID = {
    "lr": {"logspace": [0.1, 10, 8]},
    "weight_decay": [0, 1e-6, 1e-5, 1e-4],
    "momentum": [0, 0.5],
}


def write_data(path: Path) -> None:
    """Write a LIBSVM file like epsilon, with a tenth of its rows."""
    rng = np.random.default_rng(0)
    line = "%d " + " ".join(f"{column}:%.4f" for column in range(1, FEATURE_COUNT + 1)) + "\n"
    with open(path, "w") as file:
        for _ in range(ROW_COUNT):
            row = rng.standard_normal(FEATURE_COUNT) / FEATURE_COUNT**0.5
            file.write(line % (1 if row.sum() + rng.normal(0, 0.3) > 0 else -1, *row.tolist()))


def run_sweep(directory: Path, stack: bool) -> tuple[float, list[float]]:
    """Return the wall time in seconds and each trial's validation loss."""
    experiment = {"task": "logreg", "fixed": {"data": "rows.svm"}, "grid": GRID}
    experiment |= {"split": {"workers": 1}, "stack": stack}  # type: ignore[dict-item]
    (directory / "config/grid.yaml").write_text(json.dumps({"experiments": {"e": experiment}}))
    time_command([*SNAKEMAKE, "--dry-run"], directory)  # caches the data's digest
    seconds = time_command([*SNAKEMAKE, "--cores", "1", LOG_PATH], directory).seconds
    assert seconds
    with open(directory / LOG_PATH) as log:
        losses = [float(row["val_loss"]) for row in csv.DictReader(log, delimiter="\t")]
    (directory / "results").rename(directory / f"results-{stack}")
    return seconds, losses


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="benchmark-") as name:
        (root := Path(name)).joinpath("config").mkdir()
        write_data(root / "rows.svm")
        ensure_dataset_prepared(
            locate_dataset("libsvm", str(root / "rows.svm"), None), str(root / "resources")
        )
        (stacked_s, stacked), (unstacked_s, unstacked) = (
            run_sweep(root, True),
            run_sweep(root, False),
        )
    speedup = unstacked_s / stacked_s
    print(f"Stacked {stacked_s:.1f} s, unstacked {unstacked_s:.1f} s: {speedup:.1f} times.")
    print(f"The losses differ by {max(abs(np.divide(stacked, unstacked) - 1)):.1e} at most.")
