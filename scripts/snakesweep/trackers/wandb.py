"""The Weights & Biases tracker."""

from pathlib import Path

import wandb

from snakesweep.exceptions import ConfigError, SnakesweepError
from snakesweep.store.metrics import group_by_step
from snakesweep.trackers.base import Tracker, TrackerRun
from snakesweep.values import unflatten_config

# Automatic logging would describe the machine that exports, and not the one that trained.
DISABLED_AUTO_LOGGING_OPTIONS = {
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class Client(Tracker):
    """Sends each run as a W&B run."""

    def __init__(self, project: str, team: str | None, is_offline: bool, directory: Path) -> None:
        settings = wandb.setup().settings
        self.is_offline = is_offline or settings.mode in ("offline", "dryrun")
        if settings.mode == "disabled" and not is_offline:
            raise ConfigError("wandb is disabled here, so it would send nothing. See WANDB_MODE.")
        self.project, self.entity, self.directory = project, team or settings.entity, directory
        server = None if self.is_offline else settings.base_url
        self.destination = [server, self.entity, project]

    def send_run(self, run: TrackerRun) -> None:
        steps = group_by_step(run.curves)
        try:
            with wandb.init(
                entity=self.entity,
                project=self.project,
                id=run.id,
                name=run.name,
                group=run.group,
                config=unflatten_config(run.config),
                dir=self.directory,
                mode="offline" if self.is_offline else "online",
                resume=None if self.is_offline else "allow",
                settings=wandb.Settings(silent=True, **DISABLED_AUTO_LOGGING_OPTIONS),
            ) as remote:
                remote.define_metric("*", step_metric="step")  # W&B's own steps are integers
                # A resumed run ignores the indices it has, so an interrupted export continues.
                for index, step in enumerate(sorted(steps)):
                    remote.log({"step": step} | steps[step], step=index)
                remote.summary.update(run.last_values | run.provenance)
        except wandb.Error as error:
            raise SnakesweepError(f"wandb: {error}") from None
