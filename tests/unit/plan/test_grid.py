"""Parsing, expansion and validation of grid.yaml."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snakesweep.plan.yaml_loader import parse_document
from snakesweep.units import parse_megabytes, parse_seconds
from snakesweep.values import to_canonical_json


def assert_equal_with_types(actual, expected):
    """Assert that the values and their types are equal."""
    assert to_canonical_json(actual) == to_canonical_json(expected)


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("[1e-3, 0.001, 1E-3]", [0.001]),
        ("sgd", ["sgd"]),
        ("null", [None]),
        ('[true, 1, "1", 1.0]', [True, 1, "1", 1.0]),
        ("[no, on, 010, 2:00, 2027-01-02, null]", ["no", "on", 10, "2:00", "2027-01-02", None]),
        ("[infonce, nano_x, inf]", ["infonce", "nano_x", "inf"]),
        ("[[64, 64], [128]]", [[64, 64], [128]]),
        ("{range: [0, 10, 4]}", [0, 4, 8]),
        ("{range: [3, 0, -1]}", [3, 2, 1]),
        ("{range: [-0.3, 0.3, 0.1]}", [-0.3, -0.2, -0.1, 0.0, 0.1, 0.2]),
        ("{range: [0.1, 0.4, 0.1]}", [0.1, 0.2, 0.3]),
        ("{linspace: [0, 1, 4]}", [0.0, 0.333333333333, 0.666666666667, 1.0]),
        ("{linspace: [0, 10, 3]}", [0, 5, 10]),
        ("{logspace: [1e-5, 1e-1, 5]}", [1e-5, 1e-4, 1e-3, 1e-2, 1e-1]),
        ("{logspace: [1e-15, 1e-13, 3]}", [1e-15, 1e-14, 1e-13]),
        ("{logspace: [16, 128, 4]}", [16, 32, 64, 128]),
        ("[0, {logspace: [1e-4, 1e-3, 2]}]", [0, 1e-4, 1e-3]),
    ],
)
def test_grid_field_expands_to_typed_values(project, source, values):
    project.write_experiment(f"grid:\n  x: {source}")
    assert_equal_with_types([config["x"] for config in project.list_configs()], values)


@pytest.mark.parametrize(
    ("body", "configs"),
    [
        ("", [{}]),
        ("fixed: {layers: [8, 8]}", [{"layers": [8, 8]}]),
        (
            "fixed: {c: 0}\ngrid: {a: [1, 2], b: [x, y]}",
            [{"a": a, "b": b, "c": 0} for a in (1, 2) for b in "xy"],
        ),
        (
            "grid: {zip: {depth: [5, 10, 15], keep: [0.5, 0.7, 0.9]}}",
            [{"depth": 5, "keep": 0.5}, {"depth": 10, "keep": 0.7}, {"depth": 15, "keep": 0.9}],
        ),
        (
            "grid: [{opt: sgd, momentum: [0, 0.9]}, {opt: adam}, {opt: sgd, momentum: 0}]",
            [{"opt": "sgd", "momentum": 0}, {"opt": "sgd", "momentum": 0.9}, {"opt": "adam"}],
        ),
        (
            "grid: {a: [0, 1, true], b: [x, y]}\nexclude: [{a: 0.0}, {a: 1, b: [x, z]}]",
            [{"a": 1, "b": "y"}, {"a": True, "b": "x"}, {"a": True, "b": "y"}],
        ),
        (
            "fixed: {optim: {name: sgd}}\ngrid: {optim.lr: [1]}",
            [{"optim.lr": 1, "optim.name": "sgd"}],
        ),
        ("grid: {o: [{a: 1}, {b: 2}, null]}", [{"o.a": 1}, {"o.b": 2}, {"o": None}]),
        ("grid: [&base {a: 1, b: 2}, {<<: *base, b: 3}]", [{"a": 1, "b": 2}, {"a": 1, "b": 3}]),
    ],
)
def test_grid_section_expands_to_configs(project, body, configs):
    project.write_experiment(body)
    assert_equal_with_types(project.list_configs(), configs)


@pytest.mark.parametrize(
    ("body", "line", "fragments"),
    [
        ("gird: {x: 1}", 4, ["unknown key 'gird'", "Did you mean 'grid'?"]),
        ("resources:\n  cpus: 1\n  gpu: 1", 6, ["Did you mean 'gpus'?"]),
        ("objective:\n  metric: a\n  mode: maximum", 6, ["Did you mean 'max'?"]),
        ("objective: {metric: a}", 4, ["objective.mode", "required"]),
        ("grid:\n  a: [1]\n  b: []", 6, ["empty"]),
        ("grid: []", 4, ["empty"]),
        ("grid:\n  status: [1]", 5, ["'status' is a column"]),
        ("grid:\n  a: [1]\n  a: [2]", 6, ["repeated key 'a'", "line 5"]),
        ("fixed: {a: 1}\ngrid: {a: [2]}", 4, ["also set on line 5"]),
        ("fixed: {a: 1}\ngrid: {a.b: [2]}", 5, ["lies inside 'a'"]),
        ("fixed: {lr:0.1}", 4, ["space after the colon"]),
        ("grid:\n  zip: {depth: [5, 10, 15], keep: [1, 2]}", 5, ["depth has 3", "keep has 2"]),
        ("grid:\n  a: {logspce: [1, 2, 3]}", 5, ["Did you mean 'logspace'?"]),
        ("grid:\n  a: {logspace: [-4, -1, 4]}", 5, ["not exponents"]),
        ("grid:\n  a: {range: [5, 1, 1]}", 5, ["no values"]),
        ("grid:\n  a: {linspace: [0, 1]}", 5, ["three numbers"]),
        ("grid:\n  optim: {lr: [1, 2]}", 5, ["optim.lr: [...]"]),
        ("fixed: {weights: {0: 1.5}}", 4, ["expected a string key, not 0"]),
        ("grid: {lr: [1]}\nexclude: [{lrr: 1}]", 5, ["Did you mean 'lr'?"]),
        ("grid: {lr: [1]}\nexclude: [{lr: 1}]", 5, ["every config"]),
        ("grid: {dropout: [1]}\ndefaults: {dropuot: 0}", 5, ["Did you mean 'dropout'?"]),
        ("grid: {seed: [1, 1.5]}", 4, ["integer", "1.5"]),
        ("grid: {ranks: [1, 0]}", 4, ["greater than or equal to 1"]),
        ("grid: {ranks: [2, 3], nodes: 2}", 4, ["ranks=3", "evenly", "exclude"]),
        ("grid: {ranks: 2}\nresources: {trials_per_gpu: 2}", 5, ["one rank"]),
        ("resources: {nodes: 2}", 4, ["under `fixed` or `grid`"]),
        (
            "resources: {mem: 8G, max_mem: 4G}",
            4,
            ["max_mem (4096 MB) must be at least mem (8192 MB)"],
        ),
        ("grid: {data: nowhere}\nstage: data", 4, ["cannot stage", "nowhere"]),
        ("resources: {mem: 16}", 4, ["16G"]),
        ("resources: {time: soon}", 4, ["not a duration"]),
        ("resources: {sbatch: --mem=3G}", 4, ["Use `mem`"]),
        ("grid: {n: [1, 2]}\nresources: {mem: {by: n, 1: 2G}}", 5, ["no entry for n=2"]),
        ("grid: {size: [a]}\nresources: {mem: {by: sise, a: 2G}}", 5, ["Did you mean 'size'?"]),
        ("split: {partitions: 0}", 4, ["greater than or equal to 1"]),
        ("grid: {opt: [sgd]}\nsplit: {by: opt, groups: [[sdg]]}", 5, ["Did you mean 'sgd'?"]),
        ("fixed: {lr: {logspace: [1, 2, 3]}}", 4, ["belongs under `grid`"]),
        ("grid: {o: [sgd, adam]}\nexclude: {o: adm}", 5, ["Did you mean 'adam'?"]),
        ("grid: {seed: [1, 2]}\nignore: [seed]", 5, ["one seed"]),
        ("grid: {opt.lr: 1}\ndefaults: {opt: sgd}", 5, ["inside one another"]),
        ("defaults: {status: 1}", 4, ["is a column"]),
        ("grid:\n  lr: 0.1, 0.01", 5, ["Write a list"]),
        ("grid:\n  lr: [0.1 0.01]", 5, ["Write a list"]),
        ("grid:\n  lr: range(3)", 5, ["Write a list"]),
        ("version: 1.10", 4, ["quotes"]),
        ("grid: {a: 1}\nresources: {cpu: {by: a}}", 5, ["Did you mean 'cpus'?"]),
        ("keep_checkpoints: best", 4, ["objective"]),
        ("sources: [nowhere/*.py]", 4, ["nowhere/*.py"]),
        ("grid: {a: [1, 2}", 4, ["invalid YAML"]),
        ("grid:\n\ta: [1]", 5, ["invalid YAML", "\\t"]),
        ("fixed: &loop {a: *loop}", 4, ["*loop"]),
        ("fixed: {a: !!python/name:os.system ''}", 4, ["cannot read"]),
        ("fixed: {a: " + "[" * 100 + "]" * 100 + "}", 4, ["levels deep"]),
    ],
)
def test_planning_invalid_grid_reports_file_line_and_cause(project, body, line, fragments):
    project.write_experiment(body)
    message = project.get_planning_error()
    assert message.startswith(f"config/grid.yaml:{line}: ")
    assert all(fragment in message for fragment in fragments), message


@pytest.mark.parametrize(
    ("task", "body", "line", "fragment"),
    [
        ("task: resnet2", "", 3, "Did you mean 'resnet20'?"),
        ("task: trian.py:train", "", 3, "Did you mean 'train.py'?"),
        ("task: train.py:trian", "", 3, "Did you mean 'train'?"),
        ("task: trian:train", "", 3, "Did you mean 'train'?"),
        ("task: logreg", "grid:\n  lr:\n    - 0.1\n    - -1", 7, "greater than 0, not -1"),
        ("task: logreg", "fixed: {epochs: 2.5}", 4, "an integer, not 2.5"),
        ("task: logreg", "fixed: {lr: true}", 4, "a number, not true"),
        ("task: logreg", "fixed: {optimizer: adan}", 4, "Did you mean 'adam'?"),
        ("task: logreg", "fixed: {batchsize: 3}", 4, "Did you mean 'batch_size'?"),
        ("task: resnet20", "fixed: {data: digit}", 4, "Did you mean 'digits'?"),
        ("task: resnet20", "fixed: {data: config}", 4, "has no data_batch_1.bin"),
        ("task: logreg", "objective: {metric: test_loss, mode: min}", 4, "never selects on test"),
        ("task: logreg", "defaults: {momentum: 0.5}", 4, "ran with 0.0 by default"),
        ("command: python train.py {lrr}", "grid: {lr: 1}", 3, "Did you mean 'lr'?"),
        ("command: python trian.py", "", 3, "Did you mean 'train.py'?"),
        ("command: python train.py {b}", "grid: [{a: 1}, {b: 1}]", 3, "has no 'b'"),
        ("command: python train.py > out", "", 3, "without a shell"),
        ("command: sh -c 'echo {x}'", "grid: {x: 1}", 3, "as code"),
        ("command: python {name}.py", "grid: {name: train}", 3, "sources"),
        ("command: echo {lr:.3f}", "grid: {lr: 1}", 3, "Write {lr}"),
        ("task: ~nobody-here/a.py:f", "", 3, "no file"),
        ("command: ls", "task: logreg", 2, "either"),
    ],
)
def test_planning_invalid_task_reports_line_and_cause(project, task, body, line, fragment):
    project.write_experiment(body, task)
    message = project.get_planning_error()
    assert message.startswith(f"config/grid.yaml:{line}: ")
    assert fragment in message


def test_planning_task_syntax_error_reports_line(project):
    project.write_file("train.py", "def train(config):\n    return (")
    project.write_experiment()
    assert project.get_planning_error().startswith("train.py:2: invalid Python")


@pytest.mark.parametrize(
    "grid",
    [
        "{a: {range: [0, 1e18, 1]}}",
        "{a: {linspace: [0, 1, 1000001]}}",
        "{" + ", ".join(f"f{i}: {{range: [0, 999999, 1]}}" for i in range(200)) + "}",
        "[{a: {range: [0, 600000, 1]}}, {b: {range: [0, 600000, 1]}}]",
    ],
)
def test_grid_over_trial_limit_is_rejected_before_expansion(project, monkeypatch, grid):
    monkeypatch.delattr("snakesweep.plan.grid.GridColumn.partial_configs")
    project.write_experiment(f"grid: {grid}")
    assert "the limit is 1,000,000" in project.get_planning_error()


def test_yaml_exponential_alias_is_rejected(project):
    levels = [f"  a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(30)]
    project.write_experiment("\n".join(["fixed:", "  a0: &a0 lol", *levels]))
    assert "aliases expand" in project.get_planning_error()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_grid_file_windows_encoding_is_parsed(project, encoding):
    project.write_experiment("grid:\n  x: [café, 1e-3]")
    path = project.root / "config/grid.yaml"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert project.list_configs() == [{"x": "café"}, {"x": 0.001}]


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text().filter("<<".__ne__), inner),
        max_leaves=8,
    )
)
def test_parse_document_json_round_trips(value):
    assert_equal_with_types(parse_document(json.dumps([value]), "test").value, [value])


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2h", 7200),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("90s", 90),
        ("2:00:00", 7200),
        ("30:00", 1800),
        ("1-00:00:00", 86400),
        ("1-2", 93600),
        (45, 2700),
    ],
)
def test_parse_seconds_valid_duration_returns_seconds(text, seconds):
    assert parse_seconds(text, default_unit="m") == seconds


@pytest.mark.parametrize("text", ["16G", "16GB", "16 GiB", "16g", "16384M", 16384])
def test_parse_megabytes_valid_amount_returns_megabytes(text):
    assert parse_megabytes(text) == 16384
