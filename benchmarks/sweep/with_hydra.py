"""Hydra's multirun, with the launcher that its arguments choose."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig


def run_trial(config: Any) -> None:
    result = import_module(config.work).train(config)
    Path(HydraConfig.get().runtime.output_dir, "loss.txt").write_text(f"{result['loss']}\n")


def merge_results() -> None:
    losses = [path.read_text() for path in Path("multirun").rglob("loss.txt")]
    Path("log.tsv").write_text("loss\n" + "".join(losses))


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.getcwd()  # for the launcher's processes
    hydra.main(version_base=None)(run_trial)()
    merge_results()
