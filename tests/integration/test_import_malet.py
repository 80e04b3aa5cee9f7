"""`snakesweep import`: importing a Malet experiment directory."""

import math
import re
import time
from pathlib import Path

import pytest
import yaml

from helpers.malet_logs import make_row, write_log
from helpers.project import SHARED_DATA, needs_shared_data
from snakesweep.analysis.results import Results
from snakesweep.cli.import_malet import import_malet
from snakesweep.exceptions import SnakesweepError
from snakesweep.plan.project import load_planners
from snakesweep.values import to_canonical_json
from snakesweep.workflow.finalize import read_ranked_results, render_outputs

GRID = Path("config/grid.yaml")


def snapshot_files(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def read_scores(project):
    """Return the score of each finished trial, keyed by its `x` as JSON."""
    rows = Results(project.load_planner().experiment).trial_results
    done = [row for row in rows if row.status == "done"]
    return {
        to_canonical_json(row.trial.config.get("x")): row.record.metrics["score"] for row in done
    }


@pytest.fixture
def run_import(project, capsys):
    def run_import(config=None, name="e", task="train.py:train"):
        if config is not None:
            project.write_file("old/exp_config.yaml", config)
        import_malet(Path("old"), name, task)
        return capsys.readouterr().out

    return run_import


@pytest.fixture
def get_import_error(project, run_import):
    def get_import_error(config, **options):
        project.write_file("old/exp_config.yaml", config)
        before = snapshot_files(project.root)
        with pytest.raises(SnakesweepError) as caught:
            run_import(**options)
        assert snapshot_files(project.root) == before
        return str(caught.value)

    return get_import_error


def test_import_partial_log_runs_only_unfinished_configs(project, run_import):
    rows = [
        make_row("1", score="[0.5, 0.25]"),
        make_row("2", status="F", score="[0.5]"),
        make_row("3", status="R", score=""),
        make_row("4", score=""),
        make_row("9"),
    ]
    write_log(["x"], rows, {"net": "mlp"})
    project.write_file("old/exp_config.yaml", "net: mlp\ngrid:\n  x: [i;1:1:6]")
    before = snapshot_files(project.root / "old")
    output = run_import()
    assert "1 imported, 0 already recorded, 4 to run" in output
    assert "1 row (old/log.tsv:10): not in the grid" in output
    assert project.read_table("curves")[["step", "score"]].values.tolist() == [[0, 0.5], [1, 0.25]]
    project.run_in_process()
    assert project.pop_calls() == [f"[('net', 'mlp'), ('x', {x})]" for x in (2, 3, 4, 5)]
    assert list(project.read_table().score) == [0.25, 2, 3, 4, 5]
    assert snapshot_files(project.root / "old") == before


def write_log_with_durations(*durations):
    rows = [make_row(str(x), score="[0.5, 0.25]") for x in range(len(durations))]
    for row, duration in zip(rows, durations, strict=True):
        row[2] = duration
    write_log(["x"], rows)


@pytest.mark.parametrize("duration", ["", "NaT", "0.0347"])
def test_import_unreadable_duration_is_unknown_and_left_out_of_estimates(
    project, run_import, duration
):
    write_log_with_durations("0 days 00:40:00", duration)
    run_import("grid:\n  x: [0, 1, 2]")
    log = project.read_table()
    assert log[["duration_s", "started_at"]][:2].isna().values.tolist() == [
        [False, False],
        [True, True],
    ]
    assert "0.67 hours of compute" in project.format_preview()
    render_outputs(*read_ranked_results(project.load_planner().experiment))
    project.write_file("train.py", "def train(config): return {}")
    assert "2 finished trials (1.3 hours) would rerun" in project.format_preview()


def test_edit_with_only_unknown_durations_requires_accept(project, run_import):
    write_log_with_durations("")
    run_import("grid:\n  x: [0, 1]")
    assert "Estimated" not in project.format_preview()
    project.write_file("train.py", "def train(config): return {}")
    assert "(unknown duration) would rerun" in project.format_preview()
    assert "accept=e" in project.format_preview()


def test_import_finished_row_preserves_provenance(project, run_import, monkeypatch):
    write_log([], [make_row()])
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "KST-9")
        time.tzset()
        run_import("")
    time.tzset()
    [logged] = project.read_table().itertuples()
    assert logged.started_at == "2025-03-04T01:00:00.000+00:00"
    assert (logged.duration_s, logged.git_commit) == (30.5, "abc123")
    assert Path(logged.output_file).read_text() == "Imported from old/log.tsv:6\n"


@needs_shared_data
@pytest.mark.parametrize(
    ("sample", "done", "left", "first_loss"),
    [("plain", 36, 0, 0.599), ("grouped", 24, 0, 0.5601), ("split3", 15, 1, 0.5655)],
)
def test_import_real_directory_records_all_finished_rows(
    project, capsys, sample, done, left, first_loss
):
    import_malet(SHARED_DATA / "malet" / sample, "e", "train.py:train")
    assert f"{done} imported, 0 already recorded, {left} to run" in capsys.readouterr().out
    assert project.read_table().fit_loss[0] == first_loss


# exp_config.yaml


@pytest.mark.parametrize(
    ("grid", "expected"),
    [
        ("{a: [1, 2], b: [x]}", "1x 2x"),
        ("[{a: [1], b: [x]}, {b: [x, y], a: [1]}, {a: [], b: [z]}]", "1x 1y"),
        ("{group: {a: [[1], [2]], b: [[x, y], [z]]}}", "1x 1y 2z"),
        ("{a: [7], group: {a: [[1], [2], []], b: [[x], [y], [z]]}}", "1x 2y"),
        ("{group: [{a: [[1], [2]], b: [[x], [y]]}, {c: [[3, 4]]}]}", "1x3 1x4 2y3 2y4"),
        ("{zip: [x, y], group: {a: [[1], [2]]}}", "1x 1y 2x 2y"),
        ("{group: {a: [[i;0:1:2], [5]], b: [[x], [y]]}}", "0x 1x 5y"),
        ("{a: sgd, b: 3}", "sgd3"),
        ("{a: [{n: 1}, {n: 2}]}", "1 2"),
    ],
)
def test_import_malet_grid_expands_to_same_configs(project, run_import, grid, expected):
    run_import(f"grid: {grid}")
    configs = ["".join(str(c[name]) for name in sorted(c)) for c in project.list_configs()]
    assert sorted(configs) == expected.split()


def test_import_long_sequence_writes_range(run_import):
    run_import("n: 3\ngrid:\n  group: {a: [[1], [2]], b: [[x], [y]]}\n  seed: [i;0:1:500]")
    assert GRID.read_text() == (
        "experiments:\n  e:\n    task: train.py:train\n    fixed:\n      n: 3\n    grid:\n"
        "      seed:\n        range: [0, 500, 1]\n"
        "      zip:\n        a: [1, 2]\n        b: [x, y]\n"
    )


def test_import_yaml_1_1_values_preserves_types(project, run_import):
    output = run_import(
        """
        a: [no, 010, 1:30, 1_000, 09, 0o7, -.5, '1e-3', 12e345, 'null', ~, .inf, 1.0e-5, "a\\n b"]
        b: {c: on, d: {}}
        n: 1
        n: 2
        lr: 1e-3
        day: 2025-01-02
        """
    )
    a = [False, 8, 90, 1000, "09", "0o7", "-.5", "1e-3", "12e345", "null", None, math.inf, 1e-5]
    expected = {
        "a": [*a, "a\n b"],
        "b.c": True,
        "b.d": {},
        "n": 2,
        "lr": 0.001,
        "day": "2025-01-02",
    }
    assert to_canonical_json(project.list_configs()) == to_canonical_json([expected])
    assert "as text, and now as numbers: 1e-3\n" in output
    assert "as dates, and now as text: 2025-01-02" in output


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("a: 1\nx: [9**9**9+i;0:1:2]", "exp_config.yaml:2: cannot expand .* over 300 digits"),
        ("x: [i;0:1:99999999999999999999]", "over 100,000 values"),
        ("x: [[i]*9**12;0:1:2]", "over 1,000,000 characters"),
        ("x: [1/i;0:1:2]", "division by zero"),
        ("x: [i;0:0:2]", "middle number"),
        ("x: [print(i);0:1:2]", "may hold only"),
        ("grid: {a: [i;0:1:2000], b: [i;0:1:2000]}", "over 1,000,000 trials"),
        ("grid: {a: []}", "no trials"),
        ("grid: [3]", "must map fields"),
        ("grid: {group: {a: [[1]], b: [[1], [2]]}}", "a has 1, b has 2"),
        ("grid: {group: [{a: [[1]]}, {a: [[2]]}]}", "two groups"),
        ("grid: [{a: [1]}, {a: [1], b: [2]}]", "'b' must be in every grid"),
        ("a: 1\ngrid: {a: [2]}", "both a static field"),
        ("grid: {step: [1]}", "'step' is a column"),
        ("net: {a.b: 1}", "the dot in 'a.b'"),
        ("weights: {0: 1.5}", "keys must be strings"),
        ("grid: {a: [{range: [1, 3]}]}", "keyword"),
        ("seed: -1", "^cannot import e: fixed.seed"),
        ("a: &a [*a]", "plain values"),
        ("a: [1\nb: 2", "exp_config.yaml:2: invalid YAML"),
    ],
)
def test_import_invalid_config_changes_no_files(get_import_error, config, message):
    assert re.search(message, get_import_error(config))


@pytest.mark.parametrize("text", ["0,1", "1 2", "range(3)"])
def test_import_list_like_string_stays_string(project, run_import, text):
    run_import(f"gpus: '{text}'")
    assert project.list_configs() == [{"gpus": text}]


# log.tsv


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (100, "100.0"),
        (2e-5, "2e-05"),
        (0.00031622776601683794, "0.0003162277660168"),
        (math.inf, "inf"),
        (True, "True"),
        (None, ""),
        ("None", ""),
        ("None", "None"),
        ([8, 8], "(8, 8)"),
        (["inf", [1]], "('2e+308', (1,))"),
        ('a\t"b"', '"a\t""b"""'),
        ("infonce", "infonce"),
        ("infonce", "2e+308once"),
        ("banana", "baNonea"),
        ("007", "7"),
    ],
)
def test_import_rewritten_cell_matches_by_value(project, run_import, value, cell):
    write_log(["x"], [make_row(cell)])
    run_import(yaml.dump({"grid": {"x": ["other", 1, value]}}))
    assert read_scores(project) == {to_canonical_json(value): 1}


@pytest.mark.parametrize(
    ("values", "cell", "reason"),
    [
        ("[1, 1.0]", "1.0", "several configs"),
        ("[null, None]", "", "several configs"),
        ("[1]", "True", "not in the grid"),
        ("['1.1']", "1.10", "not in the grid"),
        ("[10000000000001]", "10000000000000.0", "not in the grid"),
    ],
)
def test_import_ambiguous_row_is_skipped(project, run_import, values, cell, reason):
    write_log(["x"], [make_row(cell)])
    assert reason in run_import(f"grid: {{x: {values}}}")
    assert read_scores(project) == {}


@pytest.mark.parametrize(
    ("fields", "cells", "static", "expected"),
    [
        (["x"], ["1"], {"n": 4}, "ran with n=4, unlike"),
        (["x"], ["1"], {"n": 3, "m": 1}, "ran with m, which"),
        (["x"], ["1"], {}, "which n it ran with"),
        ([], [], {"n": 3}, "which x it ran with"),
        ([], [], {"n": 3, "x": 1}, "1 imported"),
        (["n", "x"], ["3", "1"], {}, "1 imported"),
    ],
)
def test_import_mismatched_fields_skips_row(project, run_import, fields, cells, static, expected):
    write_log(fields, [make_row(*cells)], static)
    assert expected in run_import("n: 3\ngrid: {x: [1, 2]}")
    assert read_scores(project) == ({"1": 1} if expected == "1 imported" else {})


def test_import_duplicate_rows_uses_newest_finished(project, run_import):
    later = "2025-03-05 00:00:00"
    write_log(["x"], [make_row("1", score="5"), make_row("2"), make_row("3")])
    write_log(
        ["x"], [make_row("1", score="7", at=later), make_row("2")], file="log_splits/split_1 2.tsv"
    )
    write_log(["x"], [make_row("3", status="F", at=later)], file="log_splits/split_3.tsv")
    output = run_import("grid: {x: [1, 2, 3]}")
    assert read_scores(project) == {"1": 7, "2": 1, "3": 1}
    assert "(old/log.tsv:6): repeated with other metrics" in output


@pytest.mark.parametrize("steps", [[], [10, 20]])
def test_import_result_equals_new_result(project, run_import, steps):
    returned = {"step": steps, "a": [3, 2], "b": [{"c": 1}], "d": {"e": 0.5}, "f": [], "g": "ok"}
    project.write_file("train.py", f"def train(config):\n    return {returned}")
    log = write_log(["x"], [make_row("1", score="\t".join(map(str, returned.values())))])
    log.write_text(log.read_text().replace("score", "\t".join(returned)))
    assert "1 imported" in run_import("grid: {x: [1, 2]}")
    results = project.run_in_process()
    imported, new = [
        (row.record.metrics, results.read_curves(row)) for row in results.trial_results
    ]
    assert imported == new


def test_import_long_curve_is_parsed(project, run_import):
    write_log([], [make_row(score=str(list(range(30_000))))])
    run_import("")
    assert read_scores(project) == {"null": 29_999}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n"),
        lambda text: "\n".join(line.rstrip() for line in text.splitlines()),
    ],
)
def test_import_resaved_files_are_parsed(project, run_import, resave):
    log = write_log(
        ["x"], [make_row("1", status="F", score=""), make_row("2", score="[3, 4]")], {"n": [1]}
    )
    config = project.write_file("old/exp_config.yaml", "n: [1]\ngrid:\n  x: [i;1:1:3]\n")
    for path in (log, config):
        path.write_text(resave(path.read_text()))
    run_import()
    assert read_scores(project) == {"2": 4}


@pytest.mark.parametrize("truncated_length", [3, 8, 30])
def test_import_truncated_row_is_skipped(project, run_import, truncated_length):
    log = write_log(["x"], [make_row("1"), make_row("2", score="[3, 4]")])
    log.write_text(log.read_text()[:-truncated_length])
    assert "cut off" in run_import("grid: {x: [1, 2]}")
    assert read_scores(project) == {"1": 1}


def test_import_tab_padded_log_is_parsed(project, run_import):
    log = write_log(["x"], [make_row("1")], {"n": 3})
    log.write_text(log.read_text().replace("\n", "\t\t\n"))
    run_import("n: 3\ngrid: {x: [1]}")
    assert read_scores(project) == {"1": 1}


def test_import_invalid_log_changes_no_files(get_import_error):
    log = write_log(["x"], [make_row("1"), make_row("2", "3")])
    assert "log.tsv:7: expected 7 cells" in get_import_error("grid: {x: [1]}")
    log.write_text(log.read_text().replace("\t", ","))
    assert "log.tsv:4: expected the two" in get_import_error("grid: {x: [1]}")
    log.write_text("")
    assert "expected [Static Configs]" in get_import_error("grid: {x: [1]}")


# grid.yaml


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "benchmarks: # none\n",
        "experiments: # none\nbenchmarks:\n",
        "experiments: {} # none",
        "experiments:\n     a:\n        command: |\n          echo\n\n# next\nbenchmarks:\n",
        "---\n  benchmarks:\n  experiments:\n    a: {task: logreg} # mine\n  communication:\n...\n",
        "\ufeffexperiments:\r\n  a: &a\r\n    task: logreg\r\n  b: *a\r\n",
    ],
)
def test_import_block_layout_is_preserved(project, run_import, text):
    project.write_file(GRID, "").write_bytes(text.encode())
    run_import("grid: {x: [1, 2]}")
    assert project.list_configs() == [{"x": 1}, {"x": 2}]
    lines = iter(GRID.read_bytes().decode().splitlines())
    assert all(line in lines for line in text.replace("{}", "").splitlines())


def test_import_flow_layout_prints_entry(project, get_import_error):
    project.write_file(GRID, "experiments: {a: {task: logreg}}")
    assert "import again:\n\ne:\n  task: train.py:train\n" in get_import_error("x: 1")


def test_import_invalid_task_or_name_changes_no_files(project, get_import_error):
    project.write_file(GRID, "experiments:\n  E: {task: logreg} # mine\n")
    assert "Did you mean 'train'?" in get_import_error("x: 1", name="f", task="train.py:trian")
    assert "file.py:function" in get_import_error("x: 1", name="f", task="logreg")
    assert "names a directory" in get_import_error("x: 1", name="a/b")
    assert "taken on line 2" in get_import_error("x: 1")
    project.write_file("config/site.yaml", "results: .")
    assert "is a Malet directory" in get_import_error("x: 1", name="old")


def test_import_repeated_adds_only_new_rows(project, run_import, get_import_error):
    write_log(["x"], [make_row("1", score="5")])
    run_import("grid: {x: [1, 2]}")
    project.write_experiment("grid: {x: [1, 2, 3]}\nobjective: {metric: score, mode: max}")
    edited = GRID.read_text()
    write_log(["x"], [make_row("1", score="6"), make_row("2", score="7")])
    assert "1 imported, 1 already recorded, 1 to run" in run_import(task="./train.py:train")
    assert read_scores(project) == {"1": 5, "2": 7}
    assert GRID.read_text() == edited
    assert "lacks the config x=4" in get_import_error("grid: {x: [1, 4]}")
    assert "runs train.py:train" in get_import_error("grid: {x: [1]}", task="other.py:train")


def test_import_numeric_name_is_recognized(run_import):
    run_import("x: 1", name="2025")
    assert "already in" in run_import(name="2025")
    assert list(load_planners()) == ["2025"]
