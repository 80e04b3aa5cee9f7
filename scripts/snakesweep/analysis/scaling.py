"""Computes a benchmark's speed-up and efficiency over the number of ranks."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from snakesweep.analysis.mlbench_results import MLBENCH_REFERENCES, MLBenchReference, MLBenchRun
from snakesweep.analysis.results import Results, TrialResult
from snakesweep.analysis.selection import get_group_key
from snakesweep.analysis.summary import SEED_FIELD, ConfigSummary, MetricStatistics
from snakesweep.model.record import TrialStatus
from snakesweep.tasks.recipe import MIXED_VALUE_SEPARATOR
from snakesweep.tasks.registry import TRAINING_TASKS
from snakesweep.values import Config, Value, to_value_key

TIME_TO_TARGET_METRIC = "time_to_target_s"
THROUGHPUT_METRIC = "samples_per_s"
RANK_DEPENDENT_FIELDS = ("nodes", "backend", "batch_size", "lr")


@dataclass(frozen=True)
class ScalingPoint:
    """One config of a benchmark, averaged over its seeds."""

    task_name: str
    summary: ConfigSummary
    # The same config on the fewest ranks. None if this point is the baseline.
    baseline: "ScalingPoint | None" = None

    @property
    def rank_count(self) -> int:
        rank_count: int = self.summary.config["ranks"]
        return rank_count

    @property
    def baseline_rank_count(self) -> int:
        return (self.baseline or self).rank_count

    @property
    def has_target(self) -> bool:
        """Whether trials train to a target value, and not for a fixed number of `steps`."""
        return not self.summary.config.get("steps")

    @property
    def finished_trials(self) -> list[TrialResult]:
        """The completed trials, including diverged ones, which the means exclude."""
        trials = self.summary.trials
        return [result for result in trials if result.record.status == TrialStatus.DONE]

    @property
    def diverged_count(self) -> int:
        return len(self.finished_trials) - len(self.summary.done_trials)

    @property
    def reached_target_count(self) -> int:
        time_to_target = self.summary.metrics.get(TIME_TO_TARGET_METRIC)
        return time_to_target.n if time_to_target else 0

    @property
    def hardware_types(self) -> set[str]:
        """The hardware types of all ranks of all seeds."""
        hardware_types = set()
        for text in self.get_distinct_values("hardware"):
            hardware_types.update(text.split(MIXED_VALUE_SEPARATOR))
        return hardware_types

    @cached_property
    def mlbench_reference(self) -> MLBenchReference | None:
        """MLBench's results, if it ran the same recipe with the same target."""
        deviations = self.get_distinct_values("differs")
        official_target = TRAINING_TASKS[self.task_name].recipe.target_metric.official_target
        if len(deviations) == 1 and self.get_distinct_values("target_value") == [official_target]:
            return MLBENCH_REFERENCES.get((self.task_name, deviations[0]))
        return None

    @property
    def mlbench_run(self) -> MLBenchRun | None:
        """MLBench's run on the same number of ranks, if it published one."""
        return self._get_mlbench_run(self.rank_count)

    @property
    def mlbench_speedup(self) -> float | None:
        """MLBench's speed-up between the same two numbers of ranks."""
        run, baseline_run = self.mlbench_run, self._get_mlbench_run(self.baseline_rank_count)
        return baseline_run.time_s / run.time_s if baseline_run and run else None

    def get_distinct_values(self, metric: str) -> list[Value]:
        """Return the distinct values of a categorical metric."""
        values = (result.record.metrics.get(metric) for result in self.finished_trials)
        return list(dict.fromkeys(values))

    def compute_speedup(self, metric: str) -> MetricStatistics | None:
        """Return the speed-up, or None if hardware differs or any seed lacks `metric`.

        A mean over only the seeds that reached the target would overestimate the speed-up.
        """
        baseline = self.baseline or self
        is_complete = self.summary.is_complete(metric) and baseline.summary.is_complete(metric)
        if not is_complete or not has_uniform_hardware([self, baseline]):
            return None
        current, reference = self.summary.metrics[metric], baseline.summary.metrics[metric]
        if metric == TIME_TO_TARGET_METRIC:
            speedup = reference.mean / current.mean
        else:
            speedup = current.mean / reference.mean
        if baseline is self or current.std is None or reference.std is None:
            return MetricStatistics(speedup, None, current.n)
        # The relative errors of a quotient add in quadrature.
        relative_std = math.hypot(current.std / current.mean, reference.std / reference.mean)
        return MetricStatistics(speedup, speedup * relative_std, current.n)

    def compute_efficiency(self, metric: str) -> MetricStatistics | None:
        """Return the speed-up as a fraction of a linear speed-up."""
        speedup = self.compute_speedup(metric)
        if not speedup:
            return None
        rank_ratio = self.baseline_rank_count / self.rank_count
        std = None if speedup.std is None else speedup.std * rank_ratio
        return MetricStatistics(speedup.mean * rank_ratio, std, speedup.n)

    def _get_mlbench_run(self, rank_count: int) -> MLBenchRun | None:
        reference = self.mlbench_reference
        return reference.runs_by_rank_count.get(rank_count) if reference else None


@dataclass(frozen=True)
class ScalingSeries:
    """Configs that differ only in their ranks, and in fields that depend on the ranks."""

    config: Config  # the swept fields that they share
    points: list[ScalingPoint]  # sorted by rank count


def has_uniform_hardware(points: list[ScalingPoint]) -> bool:
    """Return whether all ranks had the same hardware type and thread count."""
    thread_counts = {count for point in points for count in point.get_distinct_values("threads")}
    if len(thread_counts) > 1:
        return False
    hardware_types = {name for point in points for name in point.hardware_types}
    return len(hardware_types) <= 1


def build_scaling_series(results: Results, summaries: list[ConfigSummary]) -> list[ScalingSeries]:
    """Group the configs of a benchmark into series, each with its fewest ranks as the baseline."""
    experiment = results.experiment
    excluded_fields = ["ranks", SEED_FIELD]
    for name in RANK_DEPENDENT_FIELDS:
        if _is_determined_by_ranks(name, summaries):
            excluded_fields.append(name)
    fields = [name for name in experiment.swept_fields if name not in excluded_fields]
    groups = defaultdict(list)
    for summary in summaries:
        groups[get_group_key(summary.config, fields)].append(summary)
    return [_build_series(experiment.task.name, group, fields) for group in groups.values()]


def _build_series(task_name: str, group: list[ConfigSummary], fields: list[str]) -> ScalingSeries:
    """Build the series of the configs in `group`, which have equal values of `fields`."""
    config = group[0].config
    shared_config = {name: config[name] for name in fields if name in config}
    first, *others = sorted(group, key=lambda summary: summary.config["ranks"])
    baseline = ScalingPoint(task_name, first)
    scaled_points = [ScalingPoint(task_name, summary, baseline) for summary in others]
    return ScalingSeries(shared_config, [baseline, *scaled_points])


def _is_determined_by_ranks(name: str, summaries: list[ConfigSummary]) -> bool:
    """Return whether the field `name` has only one value for each number of ranks."""
    values_by_rank_count = defaultdict(set)
    for summary in summaries:
        value = to_value_key(summary.config.get(name))
        values_by_rank_count[summary.config["ranks"]].add(value)
    return all(len(values) == 1 for values in values_by_rank_count.values())
