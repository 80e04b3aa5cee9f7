"""Bar plots: a cluster for each value of `x`, with a bar for each value of `lines`."""

import math

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from snakesweep.analysis.selection import ConfigGroup, get_group_key
from snakesweep.analysis.summary import ConfigSummary
from snakesweep.exceptions import ConfigError
from snakesweep.views.plot_data import PlotData
from snakesweep.views.plots.aggregate import AggregatePlot
from snakesweep.views.plots.axes import MetricScale
from snakesweep.views.plots.base import Annotation
from snakesweep.views.plots.figure import MAX_PANEL_INCHES
from snakesweep.views.plots.styles import LineStyle, LineStyles

MAX_BARS = 200
CLUSTER_WIDTH = 0.8  # as a fraction of the distance between two categories
BAR_WIDTH_INCHES = 0.1
ANNOTATED_BAR_WIDTH_INCHES = 0.5


class BarPlot(AggregatePlot):
    """The mean of a metric as bars, with error bars over seeds."""

    has_seed_count_labels = True

    def __init__(self, plot_data: PlotData) -> None:
        self.x_field = plot_data.spec.x
        self.line_fields = plot_data.spec.lines or []
        super().__init__(plot_data, [self.x_field, *self.line_fields])
        self.filter_by_fields(self.x_field)

        configs = [group.field_values for group in self.marks]
        self.series_keys = plot_data.get_sorted_keys(configs, self.line_fields)
        self.x_axis = self.create_field_axis(self.x_field, "even")
        self._fit_panel_to_bars()
        self.scale = MetricScale(self.means, self.spec.yscale, self.spec.ylim)

        self.line_styles = LineStyles(plot_data, ["color", "hatch"], configs)
        for text, style in self.line_styles.iterate_legend_entries():
            patch = Patch(facecolor=style["color"], edgecolor="white", hatch=style.get("hatch"))
            self.legend_handles[text] = patch

    @property
    def bar_width(self) -> float:
        """The width of one bar, in data coordinates."""
        return CLUSTER_WIDTH / len(self.series_keys)

    def draw_panel(self, axes: Axes, marks: list[ConfigGroup]) -> list[Annotation]:
        self.x_axis.configure_axis(axes.xaxis)
        self.scale.configure_axis(axes.yaxis)
        axes.grid(visible=False, axis="x")
        best = self.find_best_group(marks)
        annotations = []
        for group in marks:
            x = self._get_position(group)
            style = self.line_styles.get_style(group.field_values)
            if reason := self.get_missing_reason(group.selected):
                color = style["color"] if self.line_fields else None
                self.draw_missing_markers(axes, [(x, reason)], color)
                continue
            assert group.selected
            end_y = self._draw_bar(axes, x, group.selected, style)
            if label := self._format_bar_label(group.selected, is_best=group is best):
                annotations.append(Annotation(x, end_y, label))
            if group is best:
                self.add_legend_entry("best", marker="*", linestyle="", color="black")
        return annotations

    def _fit_panel_to_bars(self) -> None:
        """Widen the panel to fit all bars, or raise ConfigError if there are too many."""
        bar_count = len(self.x_axis.values) * len(self.series_keys)
        if bar_count > MAX_BARS:
            problem = f"`x` and `lines` give {bar_count:,} bars, expected at most {MAX_BARS}"
            raise ConfigError(f"{problem}. Draw a curve.")
        bar_inches = ANNOTATED_BAR_WIDTH_INCHES if self.spec.annotate else BAR_WIDTH_INCHES
        required_width = min(MAX_PANEL_INCHES, bar_count * bar_inches)
        width, height = self.panel_size_inches
        self.panel_size_inches = max(width, required_width), height

    def _get_position(self, group: ConfigGroup) -> float:
        """Return the x coordinate of the center of the group's bar."""
        series_index = self.series_keys.index(get_group_key(group.field_values, self.line_fields))
        offset = (series_index + 0.5) * self.bar_width - CLUSTER_WIDTH / 2
        return self.x_axis.get_coordinate(group.field_values[self.x_field]) + offset

    def _draw_bar(self, axes: Axes, x: float, summary: ConfigSummary, style: LineStyle) -> float:
        """Draw one bar, and return the y coordinate of the outer end of its error bar."""
        mean, std, seed_count = summary.metrics[self.metric]
        error = self.compute_error_size(std or 0, seed_count)
        error_style = {"capsize": min(3, 15 * self.bar_width), "lw": 1}
        style = style | {"edgecolor": "white", "linewidth": 0.5}
        axes.bar(x, mean, self.bar_width, yerr=error or None, error_kw=error_style, **style)
        return mean + math.copysign(error, mean)

    def _format_bar_label(self, summary: ConfigSummary, is_best: bool) -> str:
        """Return a star, the value and the seed fraction, each on its own line if it applies."""
        lines = ["★"] if is_best else []
        if self.spec.annotate:
            lines.append(self.format_annotation(summary.metrics[self.metric].mean, summary))
        if seed_fraction := self.format_seed_fraction(summary):
            lines.append(seed_fraction)
        return "\n".join(lines)
