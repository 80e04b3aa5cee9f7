"""Declared plots of trained experiments: values, appearance and errors."""

import itertools
import math
from functools import partial

import pytest
import yaml
from PIL import Image

from snakesweep.analysis.summary import summarize_configs
from snakesweep.plan.plot_schema import PlotSection
from snakesweep.views.plots.declared import draw_plot, use_plot_style
from snakesweep.views.plots.figure import COLORS
from snakesweep.views.plots.render import write_all_plots

# `a` is best with wd=0 at lr=1 and with wd=1 at lr=10. `b` has a failed seed at its best config.
TASK = """
    def train(config, trial):
        lr, wd = config.lr, config.wd
        if config.opt == "b" and (lr, wd) == (1, 0) and config.seed:
            raise RuntimeError("lost")
        loss = {(1, 0): 1, (1, 1): 2, (10, 0): 6, (10, 1): 4}[lr, wd] + 2 * config.seed
        if config.opt == "b":
            loss = float("nan") if lr == 10 else loss + 0.5
        for step, extra in enumerate([5, 0, 1]):
            trial.log(step, loss=loss + extra, other=100 * wd + step)
        return {"test": 10 * loss}
"""
GRID = """
    grid: {opt: [a, b], lr: [1, 10], wd: [0, 1], seed: [0, 1]}
    objective: {metric: loss, mode: min}
"""


@pytest.fixture
def completed_project(project):
    project.write_file("train.py", TASK)
    project.write_experiment(GRID)
    project.results = project.run_in_process()
    return project


def draw_from_yaml(project, text):
    spec = PlotSection(**yaml.safe_load(text))
    with use_plot_style(spec):
        return draw_plot(project.results, summarize_configs(project.results), spec)


def get_plot_values(project, text, *columns):
    plot = draw_from_yaml(project, text)
    return [tuple(row[plot.header.index(name)] for name in columns) for row in plot.rows]


def get_figure_texts(plot):
    figure = plot.figure
    texts = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
    return [" ".join(text.get_text().split()) for text in texts]


def get_best_marker_points(plot):
    [marker] = [line for line in plot.figure.axes[0].lines if line.get_marker() == "*"]
    return marker.get_xydata().tolist()


def test_field_curve_with_hidden_fields_selects_after_averaging_seeds(completed_project):
    text = "{x: lr, y: test, lines: opt}"
    rows = get_plot_values(completed_project, text, "opt", "lr", "wd", "n_seeds", "test_mean")
    assert rows[:2] == [("a", 1, 0, 2, 20), ("b", 1, 1, 2, 35)]  # not the single seed at 15
    assert rows[2:] == [("a", 10, 1, 2, 50), ("b", 10, 0, 0, None)]
    plot = draw_from_yaml(completed_project, text)
    assert get_figure_texts(plot)[1].startswith("Mean ± std over 2 seeds. Best wd by loss (min).")
    assert "diverged" in get_figure_texts(plot)
    line, _, [bars] = plot.figure.axes[0].containers[0]
    assert line.get_xydata().tolist() == [[1, 20], [10, 50]]
    assert bars.get_segments()[0][:, 1].tolist() == pytest.approx([20 - 200**0.5, 20 + 200**0.5])
    sem_plot = draw_from_yaml(completed_project, "{x: lr, y: test, lines: opt, error: sem}")
    _, _, [bars] = sem_plot.figure.axes[0].containers[0]
    assert bars.get_segments()[0][:, 1].tolist() == pytest.approx([10, 30])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("step: last", [(0, 3), (1, 6)]),
        ("step: best", [(0, 2), (1, 5)]),
        ("step: 0", [(0, 7), (1, 10)]),
        ("steps: [0, 1]", [(0, 2), (1, 5)]),
        ("step: best, steps: [2, 9]", [(0, 3), (1, 6)]),
        ("select: {at: {lr: 10}}", [(1, 4), (1, 6)]),
        ("select: {metric: other, mode: max}", [(1, 4), (1, 6)]),
        ("select: {mode: max}", [(1, 4), (0, 8)]),
        ("exclude: {seed: 1}", [(0, 2), (1, 5)]),
    ],
)
def test_selection_with_step_or_select_options_picks_expected_configs(
    completed_project, text, expected
):
    text = f"{{x: lr, lines: [], where: {{opt: a}}, {text}}}"
    assert get_plot_values(completed_project, text, "wd", "loss_mean") == expected


def test_bar_plot_by_seed_uses_one_config_for_all_seeds(completed_project):
    text = "{kind: bar, x: seed, where: {opt: b, lr: 1}}"
    rows = get_plot_values(completed_project, text, "seed", "wd", "loss_mean")
    assert rows == [(0, 1, 3.5), (1, 1, 5.5)]


def test_bar_plot_with_order_sorts_legend_and_bars(completed_project):
    text = "{kind: bar, x: wd, lines: opt, where: {lr: 1}, order: {opt: b}}"
    plot = draw_from_yaml(completed_project, text)
    assert get_figure_texts(plot)[2:4] == ["opt=b", "opt=a"]
    bars = sorted(plot.figure.axes[0].patches, key=lambda bar: bar.get_x())
    assert [bar.get_height() for bar in bars] == [2.5, 3, 4.5, 4]
    assert all(a.get_x() + a.get_width() <= b.get_x() + 1e-9 for a, b in itertools.pairwise(bars))
    assert bars[0].get_facecolor() == plot.figure.legends[0].get_patches()[0].get_facecolor()
    assert [text.get_text() for text in plot.figure.axes[0].texts] == ["1/2"]


def test_heatmap_with_panels_shares_colors_and_marks_failed_cells(completed_project):
    plot = draw_from_yaml(completed_project, "{kind: heatmap, x: lr, y: wd, panels: opt}")
    first, second, _ = plot.figure.axes
    assert first.collections[0].get_array().tolist() == [[3, 8], [4, 6]]
    assert second.collections[0].get_array().tolist() == [[2.5, None], [4.5, None]]
    assert first.collections[0].get_clim() == second.collections[0].get_clim() == (2.5, 8)
    assert second.lines[0].get_xydata().tolist() == [[1, 0], [1, 1]]
    assert "2.50\n1/2" in [text.get_text() for text in second.texts]


def test_best_marker_with_other_metric_follows_objective(completed_project):
    text = "{y: other, lines: opt, where: {opt: a}, mark_best: true}"
    assert get_best_marker_points(draw_from_yaml(completed_project, text)) == [[1, 1]]
    text = "{x: lr, y: test, lines: [opt, wd], mark_best: true}"
    unfiltered = draw_from_yaml(completed_project, text)
    assert "Best by loss (min)." in get_figure_texts(unfiltered)[1]


def test_best_marker_with_select_at_marks_best_drawn_config(completed_project):
    text = "{x: wd, lines: [], where: {opt: a}, mark_best: true, select: {mode: max, at: {wd: 0}}}"
    assert get_best_marker_points(draw_from_yaml(completed_project, text)) == [[0, 8]]


def test_plot_of_diverged_trial_shows_earlier_steps(project):
    task = "def train(c): return {'loss': [3, 1 / c.x, 1 if c.x < 2 else 1e999]}"
    project.write_file("train.py", task)
    project.write_experiment("grid: {x: [1, 2]}\nobjective: {metric: loss, mode: min}")
    project.results = project.run_in_process()
    for early in ("step: 1", "steps: [0, 1]"):
        assert get_plot_values(project, f"{{x: x, {early}}}", "loss_mean") == [(1,), (0.5,)]
    assert get_plot_values(project, "{x: x, step: 2}", "n_seeds") == [(1,), (0,)]
    assert get_plot_values(project, "{where: {x: 2}}", "loss_mean") == [(3,), (0.5,), (math.inf,)]
    assert get_figure_texts(draw_from_yaml(project, "{}"))[2:] == ["x=1 (best)", "x=2", "diverged"]


def test_learning_curve_with_filter_and_rename_keeps_colors(completed_project):
    text = "{y: [loss, other], lines: opt, where: {opt: b}, rename: {b: Beta}, notes: false}"
    plot = draw_from_yaml(completed_project, text)
    assert get_figure_texts(plot)[1:] == ["Mean ± std over 2 seeds.", "Beta", "loss", "other"]
    assert plot.figure.legends[0].get_lines()[0].get_color() == COLORS[1]
    assert {row[plot.header.index("metric")] for row in plot.rows} == {"loss", "other"}


def test_field_curve_with_absent_field_and_outlier_draws_baseline_and_edge_marker(project):
    task = "def train(c): return {'r': -1e9 if c.get('x') == 4 else -c.get('x', 0.5)}"
    project.write_file("train.py", task)
    project.write_experiment("grid: [{x: [1, 2, 3, 4]}, {y: 1}]\nobjective: {metric: r, mode: max}")
    project.results = project.run_in_process()
    plot = draw_from_yaml(project, "{x: x}")
    assert {"without x", "below the scale"} <= set(get_figure_texts(plot))
    assert plot.figure.axes[0].lines[0].get_ydata() == [-0.5, -0.5]
    assert plot.figure.axes[0].get_xscale() == "linear"
    assert "1 config" in get_figure_texts(draw_from_yaml(project, "{kind: bar, x: x}"))[1]


def test_scatter_and_parallel_plots_show_every_trial_and_config(completed_project):
    plot = draw_from_yaml(completed_project, "{kind: scatter, x: loss, y: test, color: other}")
    points = plot.figure.axes[0].collections[0].get_offsets().tolist()
    assert len(points) == 11
    assert all(test == 10 * (loss - 1) for loss, test in points)
    assert "5 more have no result" in " ".join(get_figure_texts(plot))
    parallel_plot = draw_from_yaml(completed_project, "{kind: parallel}")
    failed, scored = parallel_plot.figure.axes[0].collections
    assert (len(failed.get_segments()), len(scored.get_segments())) == (2, 6)
    opt, lr, wd, _ = scored.get_segments()[-1][:, 1]  # the best lies on top
    assert max(opt, lr, wd) < 0.5


def test_parallel_plot_with_empty_panel_draws_the_other_panels(project):
    grid = "grid: [{a: 1, b: 1, x: [1, 2]}, {a: 2, b: 2, x: [1, 2]}]"
    project.write_experiment(f"{grid}\nobjective: {{metric: score, mode: max}}")
    project.results = project.run_in_process()
    figure = draw_from_yaml(project, "{kind: parallel, panels: [a, b]}").figure
    line_counts = [sum(len(c.get_segments()) for c in axes.collections) for axes in figure.axes[:4]]
    assert line_counts == [2, 0, 0, 2]


def test_animation_by_step_has_one_frame_per_step_on_one_scale(completed_project):
    plot = draw_from_yaml(completed_project, "{x: lr, lines: opt, animate: step}")
    assert len({frame.axes[0].get_ylim() for frame in plot.frames}) == 1
    first_values = [frame.axes[0].containers[0][0].get_ydata()[0] for frame in plot.frames]
    assert first_values == [7, 2, 3]
    plot.save_files(completed_project.root, "animation")
    assert Image.open(completed_project.root / "animation.gif").n_frames == 3


@pytest.mark.parametrize(
    "text",
    [
        "{x: name, lines: x, annotate: true}",
        "{kind: heatmap, x: name, y: x, color_label: '$\\bad$'}",
        "{lines: name, panels: x, title: '$\\bad$'}",
        "{kind: parallel}",
    ],
)
def test_layout_with_long_labels_has_no_overlap(project, text):
    project.write_file("train.py", "def train(c): return {'score': [c.x, len(c.name)]}")
    names = ["$\\\\bad$ " * 20, "/long/path" * 20, "_c"]
    grid = f"grid: {{name: {names}, x: [1, 2]}}"
    project.write_experiment(f"{grid}\nobjective: {{metric: score, mode: max}}")
    project.results = project.run_in_process()
    figure = draw_from_yaml(project, text).figure
    boxes = [part.get_tightbbox() for part in (*figure.texts, *figure.legends, *figure.axes)]
    assert len(boxes) >= 3
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "{x: lrr}",
            "grid.yaml:6: experiments.e.plots.p.x: unknown field 'lrr'. Did you mean 'lr'",
        ),
        ("{colour: loss}", "Did you mean 'color'?"),
        ("{kind: heatmap, x: lr}", "a heatmap plot needs `y`"),
        ("{kind: heatmap, x: lr, y: wd, lines: opt}", "takes no `lines`"),
        ("{x: lr, panels: lr}", "'lr' is already shown by `x`"),
        ("{where: {step: 1}}", "choose steps with"),
        ("{step: first}", "expected last, best or a number"),
        ("{select: {metric: other}}", "needs a `mode`"),
        ("{select: {at: {lr: 1}}}", "`at` takes fields that the plot shows"),
        ("{style: paper.mplstyle}", "paper.mplstyle"),
    ],
)
def test_planning_with_invalid_plot_reports_cause(project, text, message):
    project.write_experiment(f"{GRID}    plots: {{p: {text}}}")
    assert message in project.get_planning_error()


def test_write_all_plots_with_invalid_plots_draws_valid_ones(completed_project):
    errors_by_spec = {
        "{y: los}": "Did you mean 'loss'?",
        "{where: {opt: c}}": "unknown value of opt 'c'",
        "{y: test}": "no curve",
        "{style: ggplo}": "Did you mean 'ggplot'?",
        "{x: opt, xscale: log}": "all numbers",
        "{lines: opt, colors: [nope]}": "'nope' is not a matplotlib color",
        "{title: '$\\bad$', math: true}": "Unknown symbol",
    }
    plots = ", ".join(f"p{index}: {text}" for index, text in enumerate([*errors_by_spec, "{}"]))
    grid = GRID.replace("wd: [0, 1]", "wd: 1")
    completed_project.write_experiment(f"{grid}    plots: {{{plots}}}")
    results = completed_project.run_in_process()
    errors = write_all_plots(results, summarize_configs(results)).declared_plot_errors
    for expected, error in zip(errors_by_spec.values(), errors, strict=True):
        assert expected in error
    assert (completed_project.root / "results/e/plots/p7.pdf").exists()


def test_write_all_plots_at_limit_counts_only_default_plots(completed_project, monkeypatch):
    monkeypatch.setattr("snakesweep.views.plots.render.MAX_DEFAULT_PLOTS", 1)
    completed_project.write_experiment(f"{GRID}    plots: {{loss_curves: {{kind: bar, x: lr}}}}")
    results = completed_project.run_in_process()
    assert write_all_plots(results, summarize_configs(results)) == ([], [])
    images = (completed_project.root / "results/e/plots").glob("*.png")
    assert sorted(image.stem for image in images) == ["loss_curves", "loss_vs_opt"]
    assert "step" not in completed_project.read_table("plots/loss_curves")


def test_workflow_after_plot_or_style_change_redraws_without_training(project):
    def get_corner_color():
        return Image.open(project.root / "results/e/plots/p.png").convert("RGB").getpixel((0, 0))

    project.write_file("my.mplstyle", "figure.facecolor: red")
    grid = "grid: {x: 1}\nplots: {p: {kind: bar, x: x, y: %s, style: my.mplstyle}}"
    project.write_experiment(grid % "scor")
    assert "plot p: unknown metric 'scor'" in project.run_snakemake(expected_exit_code=1)
    assert "unknown metric" in (project.root / "results/report.html").read_text()
    project.write_experiment(grid % "score")
    project.run_snakemake()
    assert get_corner_color() == (255, 0, 0)
    project.write_file("my.mplstyle", "\ufefffigure.facecolor: blue")
    project.run_snakemake()
    assert get_corner_color() == (0, 0, 255)
    assert len(project.pop_calls()) == 1


def test_plot_command_with_overrides_writes_files_or_reports_error(completed_project):
    run_plot = partial(completed_project.run_snakesweep, "plot", "e")
    plots = "{p: {x: lr, lines: opt, where: {seed: 0}}}"
    completed_project.write_experiment(f"{GRID}    plots: {plots}")
    run_plot("p", "where.wd=1", "y=test", "title=a, b", "--out=results/e/plots/f.svg")
    assert completed_project.read_table("plots/f").test_mean.dropna().tolist() == [20, 25, 40]
    assert (completed_project.root / "results/e/plots/f.svg").exists()
    assert "could replace a log" in run_plot("p", "--out=results/e/log", expected_exit_code=1)
    files = run_plot("kind=bar", "x=lr", "lines=opt,wd").split()
    assert [(completed_project.root / file).exists() for file in files] == [True] * 3
    assert "plot: lines: unknown field 'op'" in run_plot("lines=op", expected_exit_code=1)


def test_layout_with_paper_options_has_custom_labels_and_no_notes(completed_project):
    options = "legend: inside, notes: none, title: '', rename: {wd: WD, loss: Loss, lr: Rate}"
    text = f"{{x: lr, lines: wd, where: {{opt: a}}, {options}}}"
    figure = draw_from_yaml(completed_project, text).figure
    [axes] = figure.axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Rate", "Loss")
    assert [text.get_text() for text in axes.get_legend().texts] == ["WD=0", "WD=1"]
    assert figure.texts == figure.legends == []
