"""Property tests of grid expansion, trial ids, queues and log tables."""

import csv
import itertools
import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from helpers.project import Project
from snakesweep.model.experiment import PendingWork
from snakesweep.plan.grid import Grid
from snakesweep.plan.project import load_planners
from snakesweep.plan.yaml_loader import parse_document
from snakesweep.views.tsv import write_tsv

# A small set, so that values collide. Many are equal in Python or as strings.
VALUES = [0, 1, 2, 0.0, 1.0, 1e-3, True, False, None, "1", "1.0", "", "a b", [1], [1.0], [True]]
values = st.sampled_from(VALUES)
columns = st.lists(values, min_size=1, max_size=3)


@st.composite
def draw_product(draw):
    product = draw(st.dictionaries(st.sampled_from(["a", "b", "net.c"]), columns, max_size=2))
    product["x"] = draw(columns)
    if pairs := draw(st.lists(st.tuples(values, values), max_size=2)):
        product["zip"] = {"p": [p for p, _ in pairs], "q": [q for _, q in pairs]}
    return product


grids = st.lists(draw_product(), min_size=1, max_size=3)
counts = st.integers(1, 5)
splits = st.one_of(
    st.none(),
    st.fixed_dictionaries({"workers": counts}),
    st.fixed_dictionaries({"partitions": counts}, optional={"workers": counts}),
    st.fixed_dictionaries({"by": st.just("x")}, optional={"workers": counts}),
)
resources = st.sampled_from(
    [{}, {"mem": {"by": "x", "1": "8G", "default": "1G"}}, {"gpus": 1, "trials_per_gpu": 3}]
)


@pytest.fixture(scope="module", autouse=True)
def project_directory(tmp_path_factory):
    """Share one project among all examples. Each overwrites the files that it reads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(Project(tmp_path_factory.mktemp("properties")).root)
        Path("config").mkdir()
        yield


def load_planner(**section):
    file = {"experiments": {"e": {"task": "train.py:train", **section}}}
    Path("config/grid.yaml").write_text(json.dumps(file))
    return load_planners()["e"]


def serialize_config(config):
    return repr(sorted(config.items()))


def get_trial_ids(**section):
    return {
        serialize_config(trial.config): trial.id
        for trial in load_planner(**section).experiment.trials
    }


def expand_grid(grid):
    for product in grid:
        configs = [{}]
        for name, field_values in product.items():
            if name == "zip":
                choices = [
                    {"p": p, "q": q}
                    for p, q in zip(field_values["p"], field_values["q"], strict=True)
                ]
            else:
                choices = [{name: value} for value in field_values]
            configs = [config | choice for config in configs for choice in choices]
        yield from configs


def is_value_match(value, pattern):
    if {type(value), type(pattern)} <= {int, float}:
        return value == pattern
    is_listed = isinstance(pattern, list) and any(is_value_match(value, item) for item in pattern)
    return is_listed or repr(value) == repr(pattern)


@given(grids, st.data())
def test_grid_expansion_equals_nested_loops(grid, data):
    all_configs = [config | {"layers": [8, 8]} for config in expand_grid(grid)]
    fields = st.sampled_from(sorted({name for config in all_configs for name in config}))
    pattern = values | st.lists(st.sampled_from(VALUES[:12]), min_size=1, max_size=6)
    exclude = data.draw(st.lists(st.dictionaries(fields, pattern, min_size=1, max_size=2)))
    expected_configs = [
        config
        for config in all_configs
        if not any(
            all(
                name in config and is_value_match(config[name], value)
                for name, value in exclusion.items()
            )
            for exclusion in exclude
        )
    ]
    section = {"fixed": {"layers": [8, 8]}, "grid": grid, "exclude": exclude}
    parsed = Grid(parse_document(json.dumps(section), "test"))
    assert parsed.config_count == len(all_configs)
    assert [*map(serialize_config, parsed.iterate_configs())] == [
        *map(serialize_config, expected_configs)
    ]


@settings(max_examples=30)
@given(grids, draw_product(), splits, resources)
def test_trial_ids_after_grid_resource_or_split_edits_are_stable(grid, added, split, resources):
    def reverse_product(product):
        return {
            name: reverse_product(field_values) if name == "zip" else field_values[::-1]
            for name, field_values in reversed(product.items())
        }

    before = get_trial_ids(grid=grid)
    assert before.keys() == set(map(serialize_config, expand_grid(grid)))
    after = get_trial_ids(
        grid=[added, *map(reverse_product, grid[::-1])], split=split, resources=resources
    )
    assert before.items() <= after.items()


def test_trial_ids_of_distinct_typed_values_differ():
    assert len(set(get_trial_ids(grid={"a": VALUES, "b": VALUES}).values())) == len(VALUES) ** 2


@given(grids, splits, resources, st.data())
def test_plan_jobs_unfinished_trial_is_in_one_queue(grid, split, resources, data):
    if split and "by" in split and data.draw(st.booleans()):
        split = split | {"groups": [data.draw(st.lists(st.sampled_from(grid[0]["x"]), min_size=1))]}
    plan = load_planner(grid=grid, split=split, resources=resources)
    pending_mask = itertools.cycle(data.draw(st.lists(st.booleans(), min_size=1)))
    pending_trials = {
        trial.id: trial for trial in itertools.compress(plan.experiment.trials, pending_mask)
    }
    jobs = plan.plan_jobs(plan.experiment, PendingWork([*pending_trials.values()]))
    queues = {job.queue_id: job.trial_ids for job in jobs}
    assert Counter(itertools.chain(*queues.values())) == Counter(pending_trials.keys())
    assert len({job.name for job in jobs}) == len(jobs)
    for job in jobs:
        assert job.trial_ids == queues[job.queue_id]
        assert 0 <= job.start_index < len(job.trial_ids)
        required_mem_mb = [
            plan.resource_resolver.get_request(pending_trials[trial].config).mem_mb
            for trial in job.trial_ids
        ]
        assert job.request.mem_mb == max(required_mem_mb)


texts = st.text("ab é六\t\n\r\"'\\{}$;,#=-@\x85\u2028")
nested = st.lists(texts | st.integers()) | st.dictionaries(texts, st.booleans())


@given(texts, st.lists(st.tuples(texts, st.floats(), st.integers(-(2**63), 2**63 - 1), nested)))
def test_write_tsv_any_values_round_trip(name, rows):
    def escape_formula(text):
        """Prefix a string that a spreadsheet would evaluate as a formula."""
        return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text

    assume(name)
    write_tsv(Path("table.tsv"), [name, "float", "int", "json"], rows)
    with open("table.tsv", newline="", encoding="utf-8") as file:
        header, *by_csv = csv.reader(file, delimiter="\t")
    types = {0: str, 1: float, 2: int, 3: str}
    table = pd.read_csv(
        "table.tsv", sep="\t", dtype=types, keep_default_na=False, na_values={1: "NaN"}
    )
    assert header == [*table] == [escape_formula(name), "float", "int", "json"]
    for read in (by_csv, table.itertuples(index=False)):
        for (text, number, integer, value), cells in zip(rows, read, strict=True):
            assert (cells[0], int(cells[2])) == (escape_formula(text), integer)
            assert repr(float(cells[1])) == repr(number)
            assert json.loads(cells[3]) == value
