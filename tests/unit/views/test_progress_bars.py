"""Progress bars, plain progress lines and the live region."""

import io
import os
import re

import pytest

from helpers.terminal import emulate_screen
from snakesweep.analysis.progress import BestConfig, Progress
from snakesweep.analysis.results import STATUSES
from snakesweep.views.live_region import LiveRegion, StreamProxy
from snakesweep.views.progress import format_progress_line, render_bars


def make_progress(**counts):
    best = BestConfig({}, "val_accuracy", 0.97222, None, 1, 1)
    counts = dict.fromkeys(STATUSES, 0) | counts
    return Progress(sum(counts.values()), counts, 7500, 3750, 0, 0, best, [])


@pytest.mark.parametrize(("columns", "rows"), [(200, 50), (80, 24), (20, 5), (2, 1)])
def test_bars_fit_the_terminal(columns, rows):
    experiments = {f"experiment-{i}": make_progress(done=3) for i in range(40)}
    experiments["active"] = make_progress(done=1, running=2, pending=100_000)
    lines = render_bars(experiments, ["Elapsed"], os.terminal_size((columns, rows)), False)
    lines = [re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines]
    assert 0 < len(lines) <= max(1, rows - 2)
    assert max(map(len, lines)) < columns
    assert rows < 5 or any(line.startswith("active") for line in lines)


def test_plain_line_format():
    line = format_progress_line("e", make_progress(done=1200, running=2, failed=1))
    expected = (
        "e: 1,200/1,203 finished, 2 running, 1 failed, 1:02:30 left, best val_accuracy 0.9722"
    )
    assert line == expected


def test_region_is_not_drawn_inside_a_partial_line():
    terminal = io.StringIO(newline="\r\n")
    region = LiveRegion(terminal)
    region.draw_lines(["old bar"])
    print("warn", end="", file=StreamProxy(region, terminal))
    region.draw_lines(["skipped bar"])
    print("ing", file=StreamProxy(region, terminal))
    region.draw_lines(["new bar"])
    assert emulate_screen(terminal.getvalue()) == "warning\n\nnew bar"
