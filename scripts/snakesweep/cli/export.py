"""`snakesweep export`: sends finished trials to Weights & Biases or Comet."""

import os
import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from snakesweep.cli.arguments import NameArgument
from snakesweep.exceptions import ConfigError, format_unknown_name
lazy from snakesweep.analysis.results import Results, TrialResult
lazy from snakesweep.model.record import PROVENANCE_COLUMNS
lazy from snakesweep.trackers.base import Tracker, TrackerRun
lazy from snakesweep.trackers.comet import Client as CometClient
lazy from snakesweep.trackers.wandb import Client as WandbClient
lazy from snakesweep.values import Config, format_config, hash_text, to_canonical_json
lazy from snakesweep.views.formatting import format_count
lazy from snakesweep.workflow.loading import load_state

CLIENT_MODULE_BY_TRACKER = {"wandb": "wandb", "comet": "comet_ml"}
UPLOAD_COMMAND_TEMPLATES = {
    "wandb": "wandb sync {}/wandb/offline-run-*",
    "comet": "comet upload {}/*.zip",
}
# The clients read these at import. The user's own values take precedence.
DEFAULT_CLIENT_VARIABLES = {
    "WANDB_ERROR_REPORTING": "false",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "COMET_LOGGING_CONSOLE": "WARNING",
}
MAX_RUN_NAME_LENGTH = 100


def export_trials(
    name: NameArgument,
    tracker_name: Annotated[str, typer.Option("--to", metavar="wandb|comet", help="The tracker.")],
    project: Annotated[str | None, typer.Option(help="Default: this directory's name.")] = None,
    team: Annotated[str | None, typer.Option(help="W&B's entity, or Comet's workspace.")] = None,
    is_offline: Annotated[
        bool, typer.Option("--offline", help="Write files to upload later.")
    ] = False,
) -> None:
    """Send finished trials to a tracker. Those that were sent before are skipped."""
    _validate_tracker_name(tracker_name)
    results = load_state(name).results
    finished = [result for result in results.trial_results if result.is_finished]
    if not finished:
        raise ConfigError(f"{name} has no finished trial.")
    directory = results.experiment.directory / "exports" / tracker_name
    directory.mkdir(parents=True, exist_ok=True)
    os.environ.update(DEFAULT_CLIENT_VARIABLES | os.environ)
    client_class = WandbClient if tracker_name == "wandb" else CometClient
    tracker: Tracker = client_class(project or Path.cwd().name, team, is_offline, directory)
    with results.store.get_lease(f"export-{tracker_name}").hold():
        _send_new_runs(tracker, results, finished, directory)
    if tracker.is_offline:
        command = UPLOAD_COMMAND_TEMPLATES[tracker_name].format(shlex.quote(str(directory)))
        print(f"To upload them: {command}")
    if unfinished_count := len(results.trial_results) - len(finished):
        print(f"Left for a later export: {format_count(unfinished_count, 'unfinished trial')}.")


def _validate_tracker_name(tracker_name: str) -> None:
    module_name = CLIENT_MODULE_BY_TRACKER.get(tracker_name)
    if not module_name:
        message = format_unknown_name("tracker", tracker_name, CLIENT_MODULE_BY_TRACKER)
        raise ConfigError(message, "--to")
    if not find_spec(module_name):
        raise ConfigError(f"--to {tracker_name} needs its client: pip install {module_name}")


def _send_new_runs(
    tracker: Tracker, results: Results, finished: list[TrialResult], directory: Path
) -> None:
    """Send the trials that are not yet in the destination's list of sent runs, and add them."""
    sent_ids_path = directory / f"sent-{hash_text(to_canonical_json(tracker.destination))}.txt"
    name = results.experiment.name
    with open(sent_ids_path, "a", buffering=1) as sent_ids_file:
        sent_ids = set(sent_ids_path.read_text().split())
        unsent = [result for result in finished if _compute_run_id(name, result) not in sent_ids]
        for sent_count, result in enumerate(unsent, start=1):
            run = _build_run(results, result)
            tracker.send_run(run)
            print(run.id, file=sent_ids_file)
            print(f"{sent_count:,} of {len(unsent):,}: {run.name}", flush=True)
    note = f" {len(sent_ids):,} went in earlier exports." if sent_ids else ""
    print(f"Exported {format_count(len(unsent), 'trial')}.{note}")


def _compute_run_id(experiment_name: str, result: TrialResult) -> str:
    """Return an id that includes the start time, so a trial that was reset becomes a new run."""
    key = [experiment_name, result.trial.id, result.record.started_at]
    return hash_text(to_canonical_json(key), length=32)


def _build_run(results: Results, result: TrialResult) -> TrackerRun:
    experiment, record, columns = results.experiment, result.record, results.metric_columns
    provenance: Config = {"trial": result.trial.id, "status": result.status}
    for column in PROVENANCE_COLUMNS:
        value = None if column == "output_file" else record.get_column(column)
        if value is not None and value == value:  # an unknown duration is NaN
            provenance[column] = value
    run_name = format_config(result.trial.config, experiment.swept_fields)[:MAX_RUN_NAME_LENGTH]
    return TrackerRun(
        id=_compute_run_id(experiment.name, result),
        name=run_name or experiment.name,
        group=experiment.name,
        config=result.trial.config,
        curves={columns[metric]: points for metric, points in results.read_curves(result).items()},
        last_values={columns[metric]: value for metric, value in record.metrics.items()},
        provenance=provenance,
    )
