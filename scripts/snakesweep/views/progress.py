"""Formats the progress of a running workflow, as bars for a terminal or as plain lines."""

from collections.abc import Mapping
from os import terminal_size

lazy from rich.console import Console
lazy from rich.text import Text

from snakesweep.analysis.progress import Progress
from snakesweep.model.record import TrialStatus
from snakesweep.views.formatting import format_count, format_mean_std
from snakesweep.views.status import BAR_WIDTH, format_bar

MIN_BAR_WIDTH = 10
MAX_NAME_WIDTH = 24
COLUMN_SEPARATOR = "  "
# Name, bar, finished/total, running, failed, time left and best.
COLUMN_STYLES = ("bold", "green", "", "cyan", "red", "", "")


def format_clock_time(seconds: float) -> str:
    """Format a duration as M:SS or H:MM:SS."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def format_progress_line(name: str, progress: Progress) -> str:
    """Format the progress of one experiment as a line without escape codes."""
    fraction, *details = _format_columns(progress, with_metric=True)
    return ", ".join([f"{name}: {fraction} finished", *filter(None, details)])


def render_bars(
    experiments: Mapping[str, Progress], footer: list[str], size: terminal_size, has_color: bool
) -> list[str]:
    """Render a bar for each experiment and then `footer`, cropped to a terminal of `size`."""
    width = size.columns - 1
    height = max(1, size.lines - 2)
    max_footer_height = max(1, height // 2)
    footer = footer[-max_footer_height:]
    if len(experiments) + len(footer) > height:
        visible_count = max(0, height - len(footer) - 1)
        hidden_count = len(experiments) - visible_count
        footer = [f"... and {format_count(hidden_count, 'other experiment')}", *footer]
        experiments = _select_most_active(experiments, visible_count)
    lines = _render_rows(experiments, width)
    lines += [Text(line, style="dim") for line in footer]
    return _encode_lines(lines[:height], width, has_color)


def _select_most_active(experiments: Mapping[str, Progress], count: int) -> dict[str, Progress]:
    """Return `count` experiments: running ones first, then waiting ones, then terminal ones."""

    def get_sort_key(name: str) -> tuple[bool, bool]:
        progress = experiments[name]
        return progress.is_terminal, not progress.counts[TrialStatus.RUNNING]

    names = sorted(experiments, key=get_sort_key)
    return {name: experiments[name] for name in names[:count]}


def _encode_lines(lines: list[Text], width: int, has_color: bool) -> list[str]:
    """Convert styles to escape codes, and truncate each line to `width`."""
    console = Console(width=width, force_terminal=True, color_system="auto" if has_color else None)
    with console.capture() as capture:
        for line in lines:
            line.rstrip()
            console.print(line, no_wrap=True, overflow="ellipsis")
    return capture.get().splitlines()


def _render_rows(experiments: Mapping[str, Progress], width: int) -> list[Text]:
    """Align the columns. A narrow `width` shortens the bars, then omits the metric's name."""
    if not experiments:
        return []
    rows = _format_rows(experiments, with_metric=True)
    if _compute_free_width(rows, width) < MIN_BAR_WIDTH:
        rows = _format_rows(experiments, with_metric=False)
    bar_width = min(BAR_WIDTH, max(MIN_BAR_WIDTH, _compute_free_width(rows, width)))
    name_width, fraction_width, *detail_widths = _measure_columns(rows)
    column_widths = [name_width, bar_width, fraction_width, *detail_widths]
    lines = []
    for (name, fraction, *details), progress in zip(rows, experiments.values(), strict=True):
        cells = [name, format_bar(progress, bar_width), fraction.rjust(fraction_width), *details]
        lines.append(_join_cells(cells, column_widths))
    return lines


def _format_rows(experiments: Mapping[str, Progress], with_metric: bool) -> list[list[str]]:
    """Format all cells other than the bars, whose width depends on them."""
    return [
        [_truncate_name(name), *_format_columns(progress, with_metric)]
        for name, progress in experiments.items()
    ]


def _measure_columns(rows: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _compute_free_width(rows: list[list[str]], width: int) -> int:
    """Return how much of `width` the non-empty columns of `rows` leave for the bar."""
    column_widths = list(filter(None, _measure_columns(rows)))
    return width - sum(column_widths) - len(COLUMN_SEPARATOR) * len(column_widths)


def _join_cells(cells: list[str], column_widths: list[int]) -> Text:
    """Pad and style the cells of one row, and omit the columns that are empty in all rows."""
    texts = []
    for cell, column_width, style in zip(cells, column_widths, COLUMN_STYLES, strict=True):
        if column_width:
            texts.append(Text(cell.ljust(column_width), style))
    return Text(COLUMN_SEPARATOR).join(texts)


def _truncate_name(name: str) -> str:
    return name if len(name) <= MAX_NAME_WIDTH else f"{name[: MAX_NAME_WIDTH - 1]}…"


def _format_columns(progress: Progress, with_metric: bool) -> list[str]:
    """Format finished/total, running, failed, time left and best. Unknown values are empty."""
    fraction = f"{progress.finished_count:,}/{progress.total:,}"
    running = failed = time_left = best = ""
    if not progress.is_terminal:
        running = f"{progress.counts[TrialStatus.RUNNING]:,} running"
    if failed_count := progress.counts[TrialStatus.FAILED]:
        failed = f"{failed_count:,} failed"
    if progress.time_left_s:
        time_left = f"{format_clock_time(max(1, progress.time_left_s))} left"
    if progress.best:
        mean = format_mean_std(progress.best.mean, None, digits=4)
        best = f"best {progress.best.metric} {mean}" if with_metric else f"best {mean}"
    return [fraction, running, failed, time_left, best]
