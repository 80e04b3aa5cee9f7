"""The Comet tracker."""

from pathlib import Path

import comet_ml

from snakesweep.exceptions import SnakesweepError
from snakesweep.trackers.base import Tracker, TrackerRun, convert_to_integer_steps
from snakesweep.values import is_number, to_text

# Automatic logging would describe the machine that exports, and not the one that trained.
DISABLED_AUTO_LOGGING_OPTIONS = {
    "auto_output_logging": False,
    "log_code": False,
    "log_env_details": False,
    "log_git_metadata": False,
    "log_git_patch": False,
    "parse_args": False,
}


class Client(Tracker):
    """Sends each run as a Comet experiment."""

    def __init__(self, project: str, team: str | None, is_offline: bool, directory: Path) -> None:
        settings = comet_ml.get_config()
        self.is_offline = is_offline or settings["comet.start.online"] is False
        self.project, self.workspace = project, team or settings["comet.workspace"]
        self.directory = directory
        server = None if self.is_offline else settings["comet.url_override"] or "comet"
        self.destination = [server, self.workspace, project]

    def send_run(self, run: TrackerRun) -> None:
        options = comet_ml.ExperimentConfig(
            name=run.name,
            tags=[run.group],
            offline_directory=str(self.directory),
            display_summary_level=0,
            **DISABLED_AUTO_LOGGING_OPTIONS,
        )
        try:
            remote = comet_ml.start(
                workspace=self.workspace,
                project_name=self.project,
                experiment_key=run.id,
                mode="create" if self.is_offline else "get_or_create",
                online=not self.is_offline,
                experiment_config=options,
            )
        except (comet_ml.exceptions.CometException, ValueError) as error:
            raise SnakesweepError(f"comet: {error}") from None
        if not self.is_offline and isinstance(remote, comet_ml.OfflineExperiment):
            raise SnakesweepError("comet: its server cannot be reached, or refuses the API key.")
        remote.log_parameters(
            {name: v if is_number(v) else to_text(v) for name, v in run.config.items()}
        )
        for name, points in convert_to_integer_steps(run.curves, run.last_values).items():
            for step, value in points:
                remote.log_metric(name, value, step=step)
        texts = {name: v for name, v in run.last_values.items() if not is_number(v)}
        remote.log_others({name: to_text(v) for name, v in (texts | run.provenance).items()})
        is_uploaded = remote.flush()
        remote.end()
        if not (is_uploaded or self.is_offline):
            raise SnakesweepError(f"comet: {run.name} was not uploaded completely.")
