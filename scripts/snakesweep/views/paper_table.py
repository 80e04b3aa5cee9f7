"""A table of chosen fields and metrics, selected as a plot's points are."""

from snakesweep.analysis.selection import ConfigGroup, get_group_key
from snakesweep.analysis.summary import ConfigSummary
from snakesweep.exceptions import ConfigError
from snakesweep.plan.plot_schema import TableSection
from snakesweep.views.formatting import format_mean_std_column
from snakesweep.views.plot_data import PlotData
from snakesweep.views.ranking import format_warnings
from snakesweep.views.table import Table

type GroupKey = tuple[str, ...]
type CellKey = tuple[GroupKey, GroupKey]  # the keys of the row and of the value of `columns`


class PivotTable:
    """Selected configs by their values of `rows` and `columns`, with a column for each metric."""

    def __init__(self, plot_data: PlotData, spec: TableSection) -> None:
        self.plot_data = plot_data
        self.digits = spec.digits
        self.column_fields = spec.column_fields
        other_fields = [name for name in plot_data.fields if name not in self.column_fields]
        self.row_fields = spec.rows or other_fields
        self.metrics = spec.metrics or [plot_data.metric]
        for metric in filter(None, [*self.metrics, spec.select.metric]):
            plot_data.validate_metric(metric)

        shown_fields = [*self.row_fields, *self.column_fields]
        groups = plot_data.select_groups(shown_fields)
        has_candidates = any(group.candidates for group in groups)
        self.hidden_fields = plot_data.get_hidden_fields(shown_fields) if has_candidates else []
        if self.hidden_fields:
            plot_data.require_objective(self.hidden_fields)

        configs = [group.field_values for group in groups]
        self.row_keys = plot_data.get_sorted_keys(configs, self.row_fields)
        column_keys = plot_data.get_sorted_keys(configs, self.column_fields)
        self.value_columns = [(key, metric) for key in column_keys for metric in self.metrics]
        self.summary_by_cell = self._assign_cells(groups)

    def format_caption(self) -> str:
        return ", ".join(map(self.plot_data.get_display_name, self.metrics))

    def format_header(self) -> list[str]:
        field_headings = [self.plot_data.get_display_name(name) for name in self.row_fields]
        value_headings = [self._format_heading(key, metric) for key, metric in self.value_columns]
        return field_headings + value_headings

    def format_rows(self) -> list[list[str]]:
        """Return the cells of each row: its field values, then its results."""
        texts_by_metric = {metric: self._format_metric_cells(metric) for metric in self.metrics}
        rows = []
        for row_key in self.row_keys:
            row = list(map(self.plot_data.format_table_cell, self.row_fields, row_key, strict=True))
            for column_key, metric in self.value_columns:
                row.append(texts_by_metric[metric].get((row_key, column_key), ""))
            rows.append(row)
        return rows

    def format_notes(self) -> list[str]:
        """State the seed count, and how the configs were ranked and selected."""
        plot_data = self.plot_data
        seed_count = max(len(summary.trials) for summary in self.summary_by_cell.values())
        if seed_count > 1:
            notes = [f"Mean ± std over up to {seed_count} seeds."]
        else:
            notes = ["One seed each."]
        if objective := plot_data.objective:
            note = f"Ranked by {objective.metric} ({objective.mode})."
            if self.hidden_fields:
                note += f" The same picks {', '.join(self.hidden_fields)}."
            notes.append(note)
        if plot_data.is_at_best_steps:
            notes.append("Each config is read at its best step.")
        return [*notes, *format_warnings(plot_data.experiment, plot_data.ranked)]

    def find_best_cells(self) -> frozenset[tuple[int, int]]:
        """Return the row and column indices of the results of the best config."""
        best = self.plot_data.best_summary
        best_keys = [key for key, summary in self.summary_by_cell.items() if summary is best]
        cells = set()
        for row_key, column_key in best_keys:
            row = self.row_keys.index(row_key)
            for column, (key, _) in enumerate(self.value_columns, start=len(self.row_fields)):
                if key == column_key:
                    cells.add((row, column))
        return frozenset(cells)

    def _assign_cells(self, groups: list[ConfigGroup]) -> dict[CellKey, ConfigSummary]:
        """Map each cell to its selected config, if that has a done trial."""
        summary_by_cell = {}
        for group in groups:
            if group.selected and group.selected.done_trials:
                row_key = get_group_key(group.field_values, self.row_fields)
                column_key = get_group_key(group.field_values, self.column_fields)
                summary_by_cell[row_key, column_key] = group.selected
        return summary_by_cell

    def _format_heading(self, column_key: GroupKey, metric: str) -> str:
        """Name a column by its value of `columns`, and by `metric` if that is ambiguous."""
        labels = []
        for name, key in zip(self.column_fields, column_key, strict=True):
            labels.append(self.plot_data.format_field_label(name, key))
        if len(self.metrics) > 1 or not labels:
            labels.append(self.plot_data.get_display_name(metric))
        return " ".join(labels)

    def _format_metric_cells(self, metric: str) -> dict[CellKey, str]:
        """Format all values of `metric` alike, with a seed fraction where seeds are missing."""
        keys = [key for key, summary in self.summary_by_cell.items() if metric in summary.metrics]
        all_stats = [self.summary_by_cell[key].metrics[metric] for key in keys]
        texts = format_mean_std_column([(mean, std) for mean, std, _ in all_stats], self.digits)
        text_by_cell = {}
        for key, stats, text in zip(keys, all_stats, texts, strict=True):
            planned_count = len(self.summary_by_cell[key].trials)
            is_incomplete = stats.n < planned_count
            text_by_cell[key] = f"{text} ({stats.n}/{planned_count})" if is_incomplete else text
        return text_by_cell


def build_paper_table(plot_data: PlotData, spec: TableSection) -> Table:
    """Pivot the selected configs by `rows` and `columns`, with the best config's cells in bold."""
    pivot = PivotTable(plot_data, spec)
    if not pivot.summary_by_cell:
        raise ConfigError("no finished trial has a number for it to show.")
    caption = pivot.format_caption()
    header = pivot.format_header()
    rows = pivot.format_rows()
    notes = pivot.format_notes()
    label_column_count = len(pivot.row_fields)
    return Table(caption, header, rows, notes, label_column_count, pivot.find_best_cells())
