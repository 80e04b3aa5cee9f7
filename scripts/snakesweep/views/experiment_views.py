"""The outputs that differ between a sweep, a benchmark and a communication test."""

from typing import Protocol

from snakesweep.analysis.results import Results, TrialResult
from snakesweep.analysis.summary import ConfigSummary
from snakesweep.exceptions import format_unknown_name
from snakesweep.model.experiment import Experiment
from snakesweep.values import is_number
from snakesweep.views import benchmark, communication
from snakesweep.views.formatting import COMMAND_METRICS_HINT
from snakesweep.views.ranking import build_ranking_table, list_numeric_metrics
from snakesweep.views.table import Table
from snakesweep.views.typeset import write_summary_tables

MIN_METRICS_WITHOUT_OBJECTIVE = 3


class ExperimentView(Protocol):
    """Presents the results of one kind of experiment.

    Attributes:
        title: The name of the kind in the HTML report.
        table_files: The files, besides log.tsv, that the run summary lists.
    """

    title: str
    table_files: tuple[str, ...]

    def write_tables(self, results: Results, ranked: list[ConfigSummary]) -> None:
        """Write the files that only this kind of experiment has."""

    def build_results_table(
        self, results: Results, ranked: list[ConfigSummary], max_configs: int, max_metrics: int
    ) -> Table:
        """Build the main table of the run summary and the report. Only a sweep uses the limits."""


class SweepView(ExperimentView):
    """Ranks the configs by the objective."""

    title = "Sweep"
    table_files = ("curves.tsv", "summary.tsv")

    def write_tables(self, results: Results, ranked: list[ConfigSummary]) -> None:
        write_summary_tables(results, ranked)

    def build_results_table(
        self, results: Results, ranked: list[ConfigSummary], max_configs: int, max_metrics: int
    ) -> Table:
        experiment, objective = results.experiment, results.experiment.objective
        unranked = [result for result in results.trial_results if result.lacks_objective]
        if not objective:
            max_metrics = max(max_metrics, MIN_METRICS_WITHOUT_OBJECTIVE)
        elif unranked and objective.metric not in list_numeric_metrics(ranked):
            return _build_missing_objective_table(experiment, objective.metric, unranked)
        return build_ranking_table(experiment, ranked, max_configs, max_metrics)


class BenchmarkView(ExperimentView):
    """Shows time to target and throughput for each number of ranks."""

    title = "Benchmark"
    table_files = (benchmark.SCALING_FILE,)

    def write_tables(self, results: Results, ranked: list[ConfigSummary]) -> None:
        benchmark.write_scaling_table(results, ranked)

    def build_results_table(
        self, results: Results, ranked: list[ConfigSummary], max_configs: int, max_metrics: int
    ) -> Table:
        return benchmark.build_benchmark_table(results, ranked)


class CommunicationView(ExperimentView):
    """Shows latency, bandwidth and slow links."""

    title = "Communication test"
    table_files = tuple(communication.IS_PAIRWISE_BY_TABLE_FILE)

    def write_tables(self, results: Results, ranked: list[ConfigSummary]) -> None:
        communication.write_communication_tables(results)

    def build_results_table(
        self, results: Results, ranked: list[ConfigSummary], max_configs: int, max_metrics: int
    ) -> Table:
        return communication.build_communication_table(results)


VIEWS_BY_RULE: dict[str, ExperimentView] = {
    "train": SweepView(),
    "benchmark": BenchmarkView(),
    "comm_test": CommunicationView(),
}


def get_experiment_view(experiment: Experiment) -> ExperimentView:
    return VIEWS_BY_RULE[experiment.task.rule]


def _build_missing_objective_table(
    experiment: Experiment, objective_metric: str, unranked: list[TrialResult]
) -> Table:
    """Build a table without rows, whose notes explain why no config is ranked."""
    metrics = {name: value for result in unranked for name, value in result.record.metrics.items()}
    reported_metrics = [name for name, value in metrics.items() if is_number(value)]
    error = format_unknown_name("metric", objective_metric, reported_metrics)
    notes = [f"No trial reported the objective as a number, so nothing is ranked: {error}"]
    if experiment.task.kind == "command" and not reported_metrics:
        notes.append(COMMAND_METRICS_HINT)
    return Table(caption="", header=[], rows=[], notes=notes)
