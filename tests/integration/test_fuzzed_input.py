"""Corrupt input produces a result or an error message, never a traceback."""

import json
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from helpers.builtin_tasks import prepare_array_store
from helpers.malet_logs import make_row, write_log
from snakesweep.cli.arguments import parse_field_assignments
from snakesweep.exceptions import SnakesweepError
from snakesweep.malet.config import MaletConfig
from snakesweep.malet.conversion import RowMatcher
from snakesweep.malet.grid_writer import format_experiment_entry
from snakesweep.malet.log import FieldValueIndex, parse_metric, read_logs
from snakesweep.model.record import Record
from snakesweep.store.metrics import MetricsReader, split_returned_metrics
from snakesweep.store.metrics_file import MetricsFile
from snakesweep.units import parse_megabytes, parse_seconds

FLOAT_OVERFLOW = "9" * 400  # overflows a float
INTEGER_OVERFLOW = "9" * 5000  # exceeds Python's limit on integer digits
PARSER_OVERFLOW = "-" * 9000 + "1"  # exceeds the nesting limit of Python's parser

MUTATION_TOKENS = [
    *"[]{}:,-#&*!|'\"\t\n\r\0\\ ~=;$.0é²\ufeff",
    *("", "null", "true", "[]", "{}", "-1", "1e308", "5e-324", ".nan", "<<: ", "&a ", "*a"),
    *(
        "!!int ",
        "!!bool ",
        r'"\UFFFFFFFF"',
        r'"\ud800"',
        r'"~\0"',
        "[" * 60,
        FLOAT_OVERFLOW,
        INTEGER_OVERFLOW,
    ),
]
GRID = """
experiments:
  e:
    command: python train.py {a} {trial.dir}
    grid: [{a: [1, 2], lr: {logspace: [0.1, 1, 2]}}, {a: 3, zip: {p: {range: [0, 2, 1]}}}]
    exclude: {a: 1}
    search: {method: random, trials: 2, space: {u: {uniform: [0, 1]}, o: [x, y]}}
    resources: {mem: {by: a, 2: 1G, default: 2G}, time: 2h, sbatch: --nice}
    split: {by: a, groups: [[2]]}
"""
SITE = "{account: lab, results: out, srun: -l, modules: [a], conda: b, env: {A: b}}"


def iterate_mutations(text):
    """Yield copies of `text` with one token replaced, or with a string inserted before it."""
    choose, parts = random.Random(0).choice, list(re.finditer(r"[\w.]+|\S|\t", text))
    for _ in range(200):
        part = choose(parts)
        yield text[: part.start()] + choose(MUTATION_TOKENS) + text[choose(part.span()) :]


def read_malet_directory():
    config = MaletConfig(Path("old"))
    return format_experiment_entry(config, "e", "f"), RowMatcher(
        config.iterate_configs(), read_logs(Path("old"))
    )


def read_metrics(text):
    Path("metrics").write_text(text)
    return MetricsReader([MetricsFile(Path("metrics"), 1)], has_saved=lambda: False)


@pytest.mark.parametrize(
    "name", ["config/grid.yaml", "config/site.yaml", "old/exp_config.yaml", "old/log.tsv", "data"]
)
def test_reader_mutated_file_is_parsed_or_rejected(project, name):
    project.write_file(
        "config/grid.yaml", GRID if "grid" in name else "experiments: {e: {command: ls}}"
    )
    project.write_file("config/site.yaml", SITE)
    project.write_file(
        "old/exp_config.yaml", "n: mlp\ngrid: {x: [i*2;1:1:3], group: {a: [[1], [b]]}}"
    )
    write_log(["x", "a"], [make_row("2", "1"), make_row("4", "b", score="[1, 2]")], {"n": "mlp"})
    project.write_file("data", "1 1:0.5 2:1\n-1 qid:1 3:2 # note\n")
    path = Path(name)
    readers = {"config": project.plan_jobs, "old": read_malet_directory}
    read = readers.get(path.parent.name, lambda: prepare_array_store("libsvm", name))
    accepted = []
    for text in iterate_mutations(path.read_text()):
        path.write_text(text)
        # An OSError, such as for a name that is too long, is also printed without a traceback.
        with suppress(SnakesweepError, OSError):
            accepted.append(read())
    assert 0 < len(accepted) < 200


def test_metrics_reader_corrupt_line_preserves_other_lines(project):
    for line in iterate_mutations(json.dumps({"step": 1, "epoch": 1, "a": {"b": [1.5]}})):
        assert read_metrics(f'{line}\n{{"step": 2, "c": 3}}').curves["c"] == [(2, 3)]


@pytest.mark.parametrize(
    ("task", "body", "message"),
    [
        ("command: ls", r'fixed: {a: "\U00110000"}', ":4: invalid YAML: a number is out of range"),
        (
            "command: ls",
            f"grid: {{a: {{range: [0, !!int {FLOAT_OVERFLOW}]}}}}",
            ":4: cannot read '999",
        ),
        ("command: ls", f"resources: {{mem: {FLOAT_OVERFLOW}G}}", "is not an amount of memory"),
        ("command: ls", f"timeout: {FLOAT_OVERFLOW}:00", "is not a duration"),
        ("command: ls", r'resources: {sbatch: "--nice=\0"}', "expected options"),
        ("command: ls", 'fixed: {a: "~\\0"}\nstage: a', "cannot stage it"),
        ("command: ls {o}", "grid: {o: [{a: 1, a.b: 2}]}", "'a.b' is set twice, or lies inside"),
        ("command: ls", "fixed: {o: {a: {b: 1}, a.b: 2}}", "'a.b' is set twice"),
        ("command: ls", "defaults: {a: 1, a.b: 2}", "'a.b' is set twice"),
        (r'command: [ls, "\0"]', "", "cannot hold a NUL"),
        (r'task: "~\0.py:train"', "", "cannot hold a NUL"),
        ("task: logreg", r'fixed: {data: "~\0"}', "cannot hold a NUL"),
    ],
    ids=lambda text: text[:20],
)
def test_planning_unrepresentable_value_is_rejected(project, task, body, message):
    project.write_experiment(body, task)
    assert message in project.get_planning_error()


def test_field_assignment_invalid_escape_is_rejected():
    with pytest.raises(SnakesweepError, match="out of range"):
        parse_field_assignments([r'a="\UFFFFFFFF"'])


@pytest.mark.parametrize("parse", [parse_megabytes, lambda text: parse_seconds(text, "s")])
def test_unit_parser_long_digit_string_is_rejected(parse):
    with pytest.raises(ValueError, match="Write it like"):
        parse("1" * 100_000 + "x")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("[1]", "is not a JSON object"),
        ('{"a":' * 1500 + "1" + "}" * 1500, "is not a JSON object"),
        (f'{{"step": {FLOAT_OVERFLOW}}}', "has a step that is not a number"),
    ],
    ids=["list", "deep", "long"],
)
def test_metrics_reader_invalid_line_sets_parse_error(project, line, problem):
    assert read_metrics(line).parse_error.startswith(f"metrics line 1 {problem}")


def test_returned_metrics_overflowing_step_is_rejected():
    with pytest.raises(ValueError, match="must hold numbers"):
        split_returned_metrics({"step": [int(FLOAT_OVERFLOW)]})


@pytest.mark.parametrize("line", [b"null", b"[]", b"{}", b'{"format": 1}', b'{"format": "1"}'])
def test_record_decode_invalid_complete_line_raises(line):
    with pytest.raises(SnakesweepError, match="is damaged"):
        Record.decode(line)
    assert Record.decode(line[:-1]) is None


@pytest.mark.parametrize(
    "cell",
    [PARSER_OVERFLOW, INTEGER_OVERFLOW, f"0x{INTEGER_OVERFLOW}", f"{FLOAT_OVERFLOW}+1j"],
    ids=len,
)
def test_parse_metric_unparsable_cell_returns_string(cell):
    assert parse_metric(cell) == cell
    assert FieldValueIndex({"key": cell, "other": 1}).find_keys_by_cell(cell) == {"key"}


@pytest.mark.parametrize(
    "config",
    ["a: !!bool maybe", r'a: "\UFFFFFFFF"', f"a: [{PARSER_OVERFLOW};0:1:2]"],
    ids=len,
)
def test_malet_config_unparsable_value_is_rejected(project, config):
    project.write_file("old/exp_config.yaml", config)
    with pytest.raises(SnakesweepError, match=r"exp_config\.yaml"):
        read_malet_directory()
