"""`snakesweep table`, and what it shares with `plot`."""

from pathlib import Path

import pytest

from snakesweep.cli.results import export_table, plot_results
from snakesweep.exceptions import SnakesweepError

TASK = """
    def train(c):
        assert (c.lr, c.opt, c.seed) != (2, "a&b", 1) and (c.lr, c.opt) != (3, "a&b")
        return {"val": c.lr + c.depth + c.seed + (c.opt == "sgd") / 4, "test": -c.depth, "lr": 0}
"""


@pytest.fixture
def completed_project(project):
    project.write_file("train.py", TASK)
    project.write_experiment(
        "grid: {lr: [1, 2, 3], opt: [sgd, a&b], depth: [10, 20], seed: [0, 1]}\n"
        "objective: {metric: val, mode: max}"
    )
    project.run_in_process()
    return project


def test_table_with_rows_and_columns_pivots_and_marks_best(completed_project):
    arguments = "rows=lr", "columns=opt", "digits=2", "rename.lr=Rate", "rename.sgd=SGD"
    completed_project.run_snakesweep("table", "e", *arguments, "--out", "paper/t.tex")
    lines = Path("paper/t.tex").read_text().splitlines()
    assert "The same picks depth." in lines[2]
    assert lines[lines.index(r"\begin{tabular}{lrr}") + 2 : -2] == [
        r"Rate & SGD & opt=a\&b \\",
        r"\midrule",
        r"1 & 21.75 $\pm$ 0.71 & 21.50 $\pm$ 0.71 \\",
        r"2 & 22.75 $\pm$ 0.71 & 22.00 (1/2) \\",
        r"3 & \textbf{23.75 $\pm$ 0.71} &  \\",
    ]


def test_table_with_other_metrics_uses_config_selected_by_objective(completed_project, capsys):
    export_table("e", ["rows=opt", "metrics=test,val", "where.lr=1", "digits=0"], None)
    rows = [line.replace(" ", "") for line in capsys.readouterr().out.splitlines() if "|" in line]
    assert [rows[0], rows[2]] == ["|opt|test|val|", "|sgd|**-20±0**|**22±1**|"]


def test_summary_table_with_metric_named_like_field_has_distinct_heading(completed_project):
    assert "lr & opt & depth & val & test & metric.lr" in Path("results/e/summary.tex").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rows=rl"], "field 'rl'"),
        (["metrics=vall"], "metric 'vall'"),
        (["rows=lr", "columns=lr"], "only once"),
        (["where.dept=10"], "field 'dept'"),
        (["where.lr=3", "where.opt=a&b"], "no finished trial"),
    ],
)
def test_table_with_invalid_arguments_reports_cause(completed_project, arguments, cause):
    with pytest.raises(SnakesweepError, match=cause):
        export_table("e", arguments, None)


def test_plot_after_code_change_keeps_figures_and_reports_change(completed_project):
    plot_results("e", [], None)
    figures = sorted(Path("results/e/plots").glob("*.png"))
    completed_project.write_file("train.py", TASK.replace("/ 4", "/ 5"))
    with pytest.raises(SnakesweepError, match=r"The code changed \(train.py\)"):
        plot_results("e", [], None)
    assert sorted(Path("results/e/plots").glob("*.png")) == figures != []
