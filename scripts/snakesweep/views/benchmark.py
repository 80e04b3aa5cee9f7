"""Writes a benchmark's scaling.tsv, and builds its table for the terminal and the report."""

from collections.abc import Iterator

from snakesweep.analysis.results import Results
from snakesweep.analysis.scaling import (
    THROUGHPUT_METRIC,
    TIME_TO_TARGET_METRIC,
    ScalingPoint,
    ScalingSeries,
    build_scaling_series,
    has_uniform_hardware,
)
from snakesweep.analysis.summary import (
    SEED_FIELD,
    ConfigSummary,
    MetricStatistics,
    get_config_fields,
)
from snakesweep.tasks.recipe import MIXED_VALUE_SEPARATOR
from snakesweep.values import Config, format_value
from snakesweep.views.formatting import format_mean_std, format_recipe_deviations
from snakesweep.views.table import Table
from snakesweep.views.tsv import write_tsv

SCALING_FILE = "scaling.tsv"
PHASES = ("compute", "communication", "data", "evaluation", "checkpoint", "startup")
AVERAGED_METRICS = (
    TIME_TO_TARGET_METRIC,
    "wall_to_target_s",
    "epochs_run",
    THROUGHPUT_METRIC,
    "wall_s",
    *(f"{phase}_s" for phase in PHASES),
    "peak_memory_mb",
    "peak_gpu_memory_mb",
)
MAX_ROWS_SHOWN = 40


def write_scaling_table(results: Results, summaries: list[ConfigSummary]) -> None:
    """Write scaling.tsv, with a row for each config."""
    fields = [name for name in results.experiment.fields if name != SEED_FIELD]
    best_metric = get_best_metric_name(results)
    rows = []
    for series in build_scaling_series(results, summaries):
        for point in series.points:
            row = {name: point.summary.config.get(name) for name in fields}
            row |= _build_measurement_columns(point, best_metric)
            row |= _build_ratio_columns(point, is_single_point=len(series.points) == 1)
            row |= _build_mlbench_columns(point)
            rows.append(row)
    path = results.experiment.directory / SCALING_FILE
    write_tsv(path, list(rows[0]), [list(row.values()) for row in rows])


def build_benchmark_table(results: Results, summaries: list[ConfigSummary]) -> Table:
    """Build a row for each config that has a finished trial, and omit empty columns."""
    all_series = build_scaling_series(results, summaries)
    rows = _format_rows(results, all_series)
    columns = list(rows[0]) if rows else []
    header = [column for column in columns if any(row[column] for row in rows)]
    visible_rows = [[row[column] for column in header] for row in rows[:MAX_ROWS_SHOWN]]
    notes = []
    if len(rows) > MAX_ROWS_SHOWN:
        notes.append(f"... and {len(rows) - MAX_ROWS_SHOWN:,} more in {SCALING_FILE}")
    notes += _format_notes(all_series)
    return Table("", header, visible_rows, notes)


def get_best_metric_name(results: Results) -> str:
    """Return the metric that holds the best value of the objective during a trial."""
    assert results.experiment.objective
    return f"best_{results.experiment.objective.metric}"


def format_series_deviations(series: list[ScalingSeries]) -> str | None:
    """Describe how the trials of `series` deviate from the official recipe, if any do."""
    deviations = []
    for point in _list_points(series):
        for text in point.get_distinct_values("differs"):
            deviations.append(text.split(", ") if text else [])
    return format_recipe_deviations(deviations)


def _list_points(all_series: list[ScalingSeries]) -> list[ScalingPoint]:
    return [point for series in all_series for point in series.points]


def _build_measurement_columns(point: ScalingPoint, best_metric: str) -> Config:
    """Return the hardware, the seed counts and the averaged metrics."""
    summary = point.summary
    deviations = point.get_distinct_values("differs")
    row = {
        "hardware": MIXED_VALUE_SEPARATOR.join(sorted(point.hardware_types)),
        "threads": MIXED_VALUE_SEPARATOR.join(map(str, point.get_distinct_values("threads"))),
        "official": not any(deviations) if deviations else None,
        "differs": "; ".join(filter(None, deviations)),
        "n_planned": len(summary.trials),
        "n_seeds": len(summary.done_trials),
        "n_diverged": point.diverged_count,
        "n_reached": point.reached_target_count if point.has_target else None,
    }
    for name in (best_metric, *AVERAGED_METRICS):
        row |= _build_mean_std_columns(name, summary.metrics.get(name))
    return row


def _build_ratio_columns(point: ScalingPoint, is_single_point: bool) -> Config:
    """Return the speed-ups and efficiencies. They are empty for the only point of a series."""
    row: Config = {"base_ranks": point.baseline_rank_count}
    for prefix, metric in [("", TIME_TO_TARGET_METRIC), ("throughput_", THROUGHPUT_METRIC)]:
        row |= _build_mean_std_columns(f"{prefix}speedup", point.compute_speedup(metric))
        row |= _build_mean_std_columns(f"{prefix}efficiency", point.compute_efficiency(metric))
    row["mlbench_speedup"] = point.mlbench_speedup
    return dict.fromkeys(row) if is_single_point else row


def _build_mlbench_columns(point: ScalingPoint) -> Config:
    run = point.mlbench_run
    return {
        "mlbench_time_s": run.time_s if run else None,
        "mlbench_compute_s": run.compute_s if run else None,
        "mlbench_communication_s": run.communication_s if run else None,
        "mlbench_epochs": run.epochs if run else None,
    }


def _build_mean_std_columns(name: str, statistics: MetricStatistics | None) -> Config:
    mean, std = (statistics.mean, statistics.std) if statistics else (None, None)
    return {f"{name}_mean": mean, f"{name}_std": std}


def _format_rows(results: Results, all_series: list[ScalingSeries]) -> list[dict[str, str]]:
    """Format the cells of each point that has a finished trial, by column name."""
    fields = get_config_fields(results.experiment) or ["ranks"]
    best_metric = get_best_metric_name(results)
    rows = []
    for series in all_series:
        for point in series.points:
            if not point.finished_trials:
                continue
            config = point.summary.config
            row = {name: format_value(config[name]) if name in config else "" for name in fields}
            row |= _format_count_cells(point)
            row |= _format_metric_cells(point, best_metric, is_single_point=len(series.points) == 1)
            row["MLBench (s)"] = f"{point.mlbench_run.time_s:,g}" if point.mlbench_run else ""
            rows.append(row)
    return rows


def _format_count_cells(point: ScalingPoint) -> dict[str, str]:
    """Count the seeds that finished, reached the target and diverged, where that is informative."""
    finished_count, planned_count = len(point.finished_trials), len(point.summary.trials)
    return {
        "seeds": f"{finished_count} of {planned_count}" if finished_count < planned_count else "",
        "reached": f"{point.reached_target_count} of {finished_count}" if point.has_target else "",
        "diverged": str(point.diverged_count) if point.diverged_count else "",
    }


def _format_metric_cells(
    point: ScalingPoint, best_metric: str, is_single_point: bool
) -> dict[str, str]:
    """Format times, throughput and speed-up. Without a target, the speed-up is in throughput."""
    metrics = point.summary.metrics
    wall_time = metrics.get("wall_s") if point.has_target else None
    time_speedup = throughput_speedup = None
    if not is_single_point:
        time_speedup = point.compute_speedup(TIME_TO_TARGET_METRIC)
        if not point.has_target:
            throughput_speedup = point.compute_speedup(THROUGHPUT_METRIC)
    sample_unit = point.get_distinct_values("sample_unit")[0]
    return {
        best_metric: _format_statistics(metrics.get(best_metric)),
        "to target (s)": _format_statistics(metrics.get(TIME_TO_TARGET_METRIC)),
        "wall (s)": _format_statistics(wall_time),
        "speed-up": _format_statistics(time_speedup),
        f"{sample_unit}/s": _format_statistics(metrics.get(THROUGHPUT_METRIC)),
        "throughput speed-up": _format_statistics(throughput_speedup),
    }


def _format_statistics(statistics: MetricStatistics | None) -> str:
    return format_mean_std(statistics.mean, statistics.std, digits=3) if statistics else ""


def _format_notes(all_series: list[ScalingSeries]) -> Iterator[str]:
    """Yield each reason why the times are not comparable with each other or with MLBench's."""
    points = _list_points(all_series)
    if not has_uniform_hardware(points):
        yield "The trials had different hardware or `cpus`, across which no speed-up is given."
    if any(True in point.get_distinct_values("shares_cores") for point in points):
        yield "Some ranks shared cores with each other, so their times say little about scaling."
    if deviations := format_series_deviations(all_series):
        yield deviations
