"""Assigns colors, dashes and markers to lines by the values of up to three fields."""

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, is_color_like

from snakesweep.analysis.selection import get_group_key
from snakesweep.exceptions import ConfigError
from snakesweep.values import Config, to_value_key
from snakesweep.views.plot_data import ABSENT_KEY, PlotData
from snakesweep.views.plots.figure import COLORS

LineStyle = dict[str, Any]

MAX_COLORS = 30
NEUTRAL_LEGEND_COLOR = "#444444"  # for entries that show dashes or markers only
STYLE_CHANNEL_VALUES: dict[str, Sequence[Any]] = {
    "linestyle": ["-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (1, 4))],
    "marker": "osDP^v<X>p",
    "hatch": ["", "///", "...", "xxx", "\\\\\\", "---"],
}


class LineStyles:
    """The style of each line. Each field of `lines` controls one channel, such as color."""

    def __init__(
        self, plot_data: PlotData, channels: Sequence[str], configs: Sequence[Config]
    ) -> None:
        """Assign the fields of `lines` to `channels`, in order."""
        fields = plot_data.spec.lines or []
        if len(fields) > len(channels):
            raise ConfigError(
                f"`lines` has {len(fields)} fields, expected at most {len(channels)} in this plot."
            )
        self._plot_data = plot_data
        self.default_style: LineStyle = {}
        if "color" in channels:
            self.default_style["color"] = get_palette(plot_data, 1)[0]

        self._styles_by_field: dict[str, dict[str, LineStyle]] = {}
        has_unused_marker_channel = "marker" in channels[len(fields) :]
        for name, channel in zip(fields, channels, strict=False):
            indices = self._index_values(name, channel, configs)
            styles = self._build_styles(name, channel, indices)
            if name == fields[0] and has_unused_marker_channel:
                _add_markers(styles, indices)
            self._styles_by_field[name] = styles

    def get_style(self, config: Config) -> LineStyle:
        """Return the matplotlib options of the line that `config` belongs to."""
        style = dict(self.default_style)
        for name, styles in self._styles_by_field.items():
            [key] = get_group_key(config, [name])
            style |= styles[key]
        return style

    def iterate_legend_entries(self) -> Iterator[tuple[str, LineStyle]]:
        """Yield the label and the style of each value of each field."""
        for name, styles in self._styles_by_field.items():
            for key, style in styles.items():
                label = self._plot_data.format_field_label(name, key)
                yield label, {"color": NEUTRAL_LEGEND_COLOR} | style

    def _index_values(self, name: str, channel: str, configs: Sequence[Config]) -> dict[str, int]:
        """Map the key of each value of the field `name` in `configs` to an index in `channel`.

        If the channel is large enough, the index counts filtered values too, so that a value has
        the same style in every figure.
        """
        indices = self._plot_data.index_field_values(name, configs)
        all_values = self._plot_data.get_field_values(name, include_filtered=True)
        channel_size = len(STYLE_CHANNEL_VALUES.get(channel, COLORS))
        if len(all_values) > channel_size or ABSENT_KEY in indices:
            return indices
        all_keys = [to_value_key(value) for value in all_values]
        return {key: all_keys.index(key) for key in indices}

    def _build_styles(
        self, name: str, channel: str, indices: dict[str, int]
    ) -> dict[str, LineStyle]:
        """Map each key of `indices` to its style in `channel`."""
        channel_values = STYLE_CHANNEL_VALUES.get(channel)
        max_count = len(channel_values) if channel_values else MAX_COLORS
        if len(indices) > max_count:
            raise ConfigError(
                f"{name} has {len(indices):,} values, expected at most {max_count} in `lines`."
            )
        if not channel_values:
            color_count = 1 + max(indices.values(), default=0)
            channel_values = get_palette(self._plot_data, color_count)
        return {key: {channel: channel_values[index]} for key, index in indices.items()}


def get_palette(plot_data: PlotData, count: int) -> list[Any]:
    """Return `count` colors from `colors` or the style, or from a colormap if those are too few."""
    names = plot_data.spec.colors
    if names and all(map(is_color_like, names)):
        if len(names) < count:
            raise ConfigError(f"`colors` has {len(names)} entries, expected at least {count}.")
        return names[:count]
    style_colors = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if not names and count <= len(style_colors):
        return list(style_colors[:count])
    return _sample_colormap(get_colormap(plot_data), count)


def get_colormap(plot_data: PlotData) -> Colormap:
    """Return the colormap that `colors` names, or a gradient through the colors that it lists."""
    names = plot_data.spec.colors or ["viridis"]
    if len(names) == 1 and names[0] in matplotlib.colormaps:
        return matplotlib.colormaps[names[0]]
    for name in names:
        if not is_color_like(name):
            raise ConfigError(f"colors: {name!r} is not a matplotlib color or colormap.")
    gradient_colors = names if len(names) > 1 else ["white", *names]
    return LinearSegmentedColormap.from_list("custom", gradient_colors)


def _sample_colormap(colormap: Colormap, count: int) -> list[Any]:
    """Return the first `count` colors of a qualitative colormap, or else evenly spaced ones."""
    if isinstance(colormap, ListedColormap) and count <= colormap.N <= MAX_COLORS:
        return [colormap(index) for index in range(count)]
    return [tuple(color) for color in colormap(np.linspace(0, 0.9, count))]


def _add_markers(styles: dict[str, LineStyle], indices: dict[str, int]) -> None:
    """Give each style its own marker too, so that lines remain distinct in grayscale print."""
    markers = STYLE_CHANNEL_VALUES["marker"]
    for key, index in indices.items():
        styles[key]["marker"] = markers[index % len(markers)]
