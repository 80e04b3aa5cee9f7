"""Latency and bandwidth against message size, and the bandwidth of each link."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator

from snakesweep.analysis.communication import iterate_measurements
from snakesweep.analysis.results import Results, TrialResult
from snakesweep.analysis.summary import SEED_FIELD
from snakesweep.model.record import TrialStatus
from snakesweep.values import Config, Value, format_config
from snakesweep.views.formatting import format_byte_size
from snakesweep.views.plots.figure import (
    COLORS,
    WARNING_COLOR,
    RenderedPlot,
    add_side_legend,
    create_axes,
    format_label,
)

FIGURE_FIELDS = ("collective", "dtype")  # each combination has its own figures
TOPOLOGY_FIELDS = ("ranks", "nodes")
DASHES_AND_MARKERS = list(zip(cycle(["-", "--", ":", "-."]), "os^Dv<>p", strict=False))
MAX_LABELED_RANKS = 8  # with more ranks, the labels do not fit the cells


class SizeSeries(NamedTuple):
    """The measurements of one trial, one for each message size."""

    result: TrialResult
    measurements: list[Config]

    def get_column(self, name: str) -> list[Value]:
        """Return the value of `name` at each message size."""
        return [measurement[name] for measurement in self.measurements]


class SeriesStyle(NamedTuple):
    """The appearance of one trial's line."""

    color: str
    linestyle: str
    marker: str


def draw_communication_plots(results: Results) -> Iterator[tuple[str, RenderedPlot]]:
    """Yield the file stem and the figure of each collective's plots and each link matrix."""
    experiment = results.experiment
    swept_fields = [name for name in experiment.swept_fields if name not in FIGURE_FIELDS]
    fields = list(dict.fromkeys(["backend", "ranks", *swept_fields]))

    for (collective, dtype), all_series in _group_series_by_figure(results).items():
        title = f"{experiment.name}: {collective}, {dtype}"
        yield f"{collective}_{dtype}_latency", _draw_latency_plot(title, all_series, fields)
        yield f"{collective}_{dtype}_bandwidth", _draw_bandwidth_plot(title, all_series, fields)

    for result, links in iterate_measurements(results, is_pairwise=True):
        trial = result.trial
        title = f"{experiment.name}: {format_config(trial.config, fields)}"
        yield f"pairs_{trial.config['backend']}_{trial.id}", _draw_link_matrix(title, links)


def _group_series_by_figure(results: Results) -> dict[tuple[str, str], list[SizeSeries]]:
    """Group the trials that are not pairwise by collective and dtype."""
    groups = defaultdict(list)
    for result, measurements in iterate_measurements(results, is_pairwise=False):
        config = result.trial.config
        groups[config["collective"], config["dtype"]].append(SizeSeries(result, measurements))
    return groups


def _draw_latency_plot(title: str, all_series: list[SizeSeries], fields: list[str]) -> RenderedPlot:
    figure, axes = create_axes(title, "message size", "latency (µs)")
    for series, style in zip(all_series, _assign_styles(all_series, fields), strict=True):
        _draw_series(axes, series, "median_us", fields, style)
        sizes, medians, tails = map(series.get_column, ["bytes", "median_us", "p99_us"])
        axes.fill_between(sizes, medians, tails, color=style.color, alpha=0.12, linewidth=0)
    _configure_size_axis(axes)
    axes.set_yscale("log")
    add_side_legend(axes, "median, shaded up to the 99th percentile")
    columns = ["bytes", "median_us", "p99_us"]
    return RenderedPlot(figure, [*fields, *columns], _build_rows(all_series, fields, columns))


def _draw_bandwidth_plot(
    title: str, all_series: list[SizeSeries], fields: list[str]
) -> RenderedPlot:
    figure, axes = create_axes(title, "message size", "bus bandwidth (GB/s)")
    for series, style in zip(all_series, _assign_styles(all_series, fields), strict=True):
        _draw_series(axes, series, "busbw_GBps", fields, style)
    _configure_size_axis(axes)
    axes.set_ylim(bottom=0)
    add_side_legend(axes)
    columns = ["bytes", "busbw_GBps", "algbw_GBps"]
    return RenderedPlot(figure, [*fields, *columns], _build_rows(all_series, fields, columns))


def _assign_styles(all_series: list[SizeSeries], fields: list[str]) -> list[SeriesStyle]:
    """Show the topology by dashes and markers, and the other fields by color.

    If no other field varies, color shows the topology too.
    """
    configs = [series.result.trial.config for series in all_series]
    other_fields = [name for name in fields if name not in (*TOPOLOGY_FIELDS, SEED_FIELD)]
    topology_indices = _index_distinct_configs(configs, list(TOPOLOGY_FIELDS))
    color_indices = _index_distinct_configs(configs, other_fields)
    if max(color_indices) == 0:
        color_indices = topology_indices

    styles = []
    for color_index, topology_index in zip(color_indices, topology_indices, strict=True):
        linestyle, marker = DASHES_AND_MARKERS[topology_index % len(DASHES_AND_MARKERS)]
        styles.append(SeriesStyle(COLORS[color_index % len(COLORS)], linestyle, marker))
    return styles


def _index_distinct_configs(configs: list[Config], fields: list[str]) -> list[int]:
    """Number `configs` by first occurrence. Those with equal values of `fields` share an index."""
    keys = [format_config(config, fields) for config in configs]
    distinct_keys = list(dict.fromkeys(keys))
    return [distinct_keys.index(key) for key in keys]


def _draw_series(
    axes: Axes, series: SizeSeries, column: str, fields: list[str], style: SeriesStyle
) -> None:
    """Draw `column` against the message size. The label shows any status other than done."""
    result = series.result
    label = format_label(format_config(result.trial.config, fields), width=48)
    if result.status != TrialStatus.DONE:
        label += f" ({result.status})"
    sizes, values = series.get_column("bytes"), series.get_column(column)
    axes.plot(sizes, values, markersize=3.5, label=label, **style._asdict())


def _configure_size_axis(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_locator(LogLocator(base=2, numticks=8))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: format_byte_size(size)))


def _build_rows(
    all_series: list[SizeSeries], fields: list[str], columns: list[str]
) -> list[list[Value]]:
    """Return a row for each measurement: the trial's `fields`, then the measured `columns`."""
    rows = []
    for result, measurements in all_series:
        labels = [result.trial.config.get(name) for name in fields]
        for measurement in measurements:
            rows.append(labels + [measurement[name] for name in columns])
    return rows


def _draw_link_matrix(title: str, links: list[Config]) -> RenderedPlot:
    """Draw the bandwidth from each rank to each other rank as a heatmap."""
    host_by_rank = _map_ranks_to_hosts(links)
    rank_count = max(host_by_rank) + 1
    bandwidths = np.full((rank_count, rank_count), np.nan)
    for link in links:
        bandwidths[link["from_rank"], link["to_rank"]] = link["busbw_GBps"]

    figure, axes = create_axes(title, "to (host: rank)", "from (host: rank)")
    if rank_count <= MAX_LABELED_RANKS:
        _draw_link_labels(axes, links)
    slow_links = [link for link in links if link["slow"]]
    _outline_links(axes, slow_links)
    image = axes.imshow(bandwidths, vmin=0, cmap="viridis")
    figure.colorbar(image, label="GB/s (slow links are outlined)" if slow_links else "GB/s")
    _configure_rank_axes(axes, host_by_rank)
    return RenderedPlot(figure, list(links[0]), [list(link.values()) for link in links])


def _map_ranks_to_hosts(links: list[Config]) -> dict[int, str]:
    host_by_rank = {}
    for link in links:
        host_by_rank[link["from_rank"]] = link["from_host"]
        host_by_rank[link["to_rank"]] = link["to_host"]
    return host_by_rank


def _draw_link_labels(axes: Axes, links: list[Config]) -> None:
    """Write each link's bandwidth in its cell, in a color that contrasts with the cell's."""
    max_bandwidth = max(link["busbw_GBps"] for link in links)
    for link in links:
        x, y, bandwidth = link["to_rank"], link["from_rank"], link["busbw_GBps"]
        color = "black" if bandwidth > max_bandwidth / 2 else "white"
        axes.text(x, y, f"{bandwidth:.3g}", ha="center", va="center", color=color, fontsize=8)


def _outline_links(axes: Axes, links: list[Config]) -> None:
    for link in links:
        corner = link["to_rank"] - 0.5, link["from_rank"] - 0.5
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, color=WARNING_COLOR, linewidth=2))


def _configure_rank_axes(axes: Axes, host_by_rank: dict[Any, str]) -> None:
    """Label the ticks of both axes with "host: rank"."""

    def format_tick(rank: float, _index: float) -> str:
        return format_label(f"{host_by_rank.get(rank, '')}: {rank:g}", width=24, max_lines=1)

    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(16, integer=True))
        axis.set_major_formatter(format_tick)
    axes.tick_params(axis="x", labelrotation=90)
    axes.grid(visible=False)
