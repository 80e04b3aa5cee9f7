"""Heatmaps of a metric over two fields."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from snakesweep.analysis.selection import ConfigGroup
from snakesweep.exceptions import ConfigError
from snakesweep.views.plot_data import PlotData
from snakesweep.views.plots.aggregate import AggregatePlot
from snakesweep.views.plots.base import MISSING_VALUE_MARKERS, Annotation, get_metric_mean
from snakesweep.views.plots.figure import (
    MAX_PANEL_INCHES,
    POINTS_PER_INCH,
    WARNING_COLOR,
    estimate_character_count,
    estimate_line_count,
    format_label,
)

MAX_FIELD_VALUES = 200
MAX_VECTOR_CELLS = 400
MIN_LABELED_CELL_PIXELS = 18
CELL_FONT_SCALE = 0.8  # relative to the style's font size
CELL_CHARACTER_INCHES = 0.08
CELL_LINE_INCHES = 0.17
BEST_OUTLINE_STYLE: dict[str, Any] = {"fill": False, "edgecolor": "#E8000B", "linewidth": 2}


class HeatmapPlot(AggregatePlot):
    """The mean of a metric as the color of a cell for each pair of `x` and `y` values."""

    should_show_error = False

    def __init__(self, plot_data: PlotData) -> None:
        self.x_field = plot_data.spec.x
        self.y_field = str(plot_data.spec.y)
        super().__init__(plot_data, [self.x_field, self.y_field])
        self.y_label = self.y_field
        self.filter_by_fields(self.x_field, self.y_field)

        self.x_axis = self.create_field_axis(self.x_field, "even")
        self.y_axis = self.create_field_axis(self.y_field, "even")
        self.column_count = len(self.x_axis.values)
        self.row_count = len(self.y_axis.values)
        self._validate_size()

        colorbar = self.configure_colorbar(self.metric, self.means)
        self.color_mapper = colorbar.color_mapper
        self.scale = colorbar.scale
        if self.spec.annotate:
            self._fit_panel_to_labels()

    def draw_panel(self, axes: Axes, marks: list[ConfigGroup]) -> list[Annotation]:
        visible_groups = []
        missing_groups_by_reason = defaultdict(list)
        for group in marks:
            if reason := self.get_missing_reason(group.selected):
                missing_groups_by_reason[reason].append(group)
            else:
                visible_groups.append(group)

        self._draw_cells(axes, visible_groups)
        axes.grid(visible=False)
        self.x_axis.configure_axis(axes.xaxis)
        self.y_axis.configure_axis(axes.yaxis)
        for reason, groups in missing_groups_by_reason.items():
            self._draw_markers(axes, groups, reason, marker=MISSING_VALUE_MARKERS[reason])
        self._label_cells(axes, visible_groups)
        if best := self.find_best_group(marks):
            self._outline_best_cell(axes, best)
        return []

    def _validate_size(self) -> None:
        value_count = max(self.row_count, self.column_count)
        if value_count > MAX_FIELD_VALUES:
            problem = f"`x` or `y` has {value_count:,} values, expected at most {MAX_FIELD_VALUES}"
            raise ConfigError(f"{problem} in a heatmap. Draw a scatter plot.")

    def _fit_panel_to_labels(self) -> None:
        """Enlarge the panel so that the largest label fits a cell."""
        groups = filter(self.get_statistics, self.marks)
        character_count, line_count = _measure_labels(list(map(self._format_cell_lines, groups)))
        cell_width = CELL_CHARACTER_INCHES * (1 + character_count)
        cell_height = CELL_LINE_INCHES * line_count
        width = min(MAX_PANEL_INCHES, cell_width * self.column_count)
        height = min(MAX_PANEL_INCHES, cell_height * self.row_count)
        default_width, default_height = self.panel_size_inches
        self.panel_size_inches = max(width, default_width), max(height, default_height)

    def _get_position(self, group: ConfigGroup) -> tuple[int, int]:
        """Return the column and the row of the group's cell."""
        column = self.x_axis.get_coordinate(group.field_values[self.x_field])
        row = self.y_axis.get_coordinate(group.field_values[self.y_field])
        return int(column), int(row)

    def _get_cell_size_pixels(self, axes: Axes) -> tuple[float, float]:
        return axes.bbox.width / self.column_count, axes.bbox.height / self.row_count

    def _draw_cells(self, axes: Axes, groups: list[ConfigGroup]) -> None:
        """Color the cells of `groups`, and leave the others empty."""
        means = np.full((self.row_count, self.column_count), math.nan)
        for group in groups:
            column, row = self._get_position(group)
            means[row, column] = get_metric_mean(group.selected, self.metric)
        x_edges = np.arange(self.column_count + 1) - 0.5
        y_edges = np.arange(self.row_count + 1) - 0.5
        colors: dict[str, Any] = {"cmap": self.color_mapper.cmap, "norm": self.color_mapper.norm}
        axes.pcolormesh(x_edges, y_edges, means, rasterized=means.size > MAX_VECTOR_CELLS, **colors)

    def _draw_markers(self, axes: Axes, groups: list[ConfigGroup], text: str, **style: Any) -> None:
        """Mark the cells of `groups`, with the legend entry `text` if there are any."""
        if not groups:
            return
        style.update(color=WARNING_COLOR, linestyle="")
        cell_points = min(self._get_cell_size_pixels(axes)) * POINTS_PER_INCH / axes.figure.dpi
        xs, ys = zip(*map(self._get_position, groups), strict=True)
        axes.plot(xs, ys, markersize=min(8, 0.6 * cell_points), **style)
        self.add_legend_entry(text, **style)

    def _label_cells(self, axes: Axes, groups: list[ConfigGroup]) -> None:
        """Write each value in its cell if all fit. Otherwise mark the cells that lack seeds."""
        labels = [self._format_cell_lines(group) for group in groups]
        incomplete = list(filter(self.has_missing_seeds, groups))
        if self.spec.annotate is False or not self._can_fit_labels(axes, labels):
            self._draw_markers(axes, incomplete, "seeds missing", marker="o", mfc="white")
            return
        max_characters, _ = self._estimate_cell_capacity(axes)
        for group, lines in zip(groups, labels, strict=True):
            x, y = self._get_position(group)
            text = "\n".join(format_label(line, max_characters) for line in lines)
            color = self._choose_text_color(group)
            axes.text(x, y, text, ha="center", va="center", color=color, size="small")
        if incomplete:
            self.has_seed_count_labels = True

    def _can_fit_labels(self, axes: Axes, labels: list[list[str]]) -> bool:
        if axes.bbox.height < MIN_LABELED_CELL_PIXELS * self.row_count:
            return False
        character_count, line_count = _measure_labels(labels)
        max_characters, max_lines = self._estimate_cell_capacity(axes)
        return character_count <= max_characters and line_count <= max_lines

    def _estimate_cell_capacity(self, axes: Axes) -> tuple[int, int]:
        """Estimate how many characters per line, and how many lines, fit in a cell."""
        width, height = self._get_cell_size_pixels(axes)
        max_characters = estimate_character_count(width / CELL_FONT_SCALE)
        max_lines = estimate_line_count(height / CELL_FONT_SCALE)
        return max_characters, max_lines

    def _choose_text_color(self, group: ConfigGroup) -> str:
        """Return black for a light cell, and white for a dark one."""
        mean = get_metric_mean(group.selected, self.metric)
        red, green, blue, _ = self.color_mapper.to_rgba(np.array(mean))
        luminance = 0.3 * red + 0.59 * green + 0.11 * blue
        return "black" if luminance > 0.5 else "white"

    def _format_cell_lines(self, group: ConfigGroup) -> list[str]:
        """Return the lines of a cell's label: its annotation, then any seed fraction."""
        summary = group.selected
        assert summary
        lines = self.format_annotation(summary.metrics[self.metric].mean, summary).splitlines()
        if seed_fraction := self.format_seed_fraction(summary):
            lines.append(seed_fraction)
        return lines

    def _outline_best_cell(self, axes: Axes, group: ConfigGroup) -> None:
        column, row = self._get_position(group)
        corner = column - 0.5, row - 0.5
        axes.add_patch(Rectangle(corner, 1, 1, clip_on=False, zorder=4, **BEST_OUTLINE_STYLE))
        self.legend_handles["best"] = Patch(**BEST_OUTLINE_STYLE)


def _measure_labels(labels: list[list[str]]) -> tuple[int, int]:
    """Return the length of the longest line, and the line count of the tallest label."""
    character_count = max((len(line) for lines in labels for line in lines), default=0)
    line_count = max(map(len, labels), default=0)
    return character_count, line_count
