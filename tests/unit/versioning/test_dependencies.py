"""Which files count as the code of a task."""

import pytest


@pytest.mark.parametrize(
    ("source", "expected_files"),
    [
        ("import helper", ["helper.py"]),
        ("def f():\n    from lib import a", ["lib/__init__.py", "lib/a.py", "lib/b.py"]),
        ("import json, torch, snakesweep", []),
        ("import sys\nsys.path.append('src')\nimport deep", ["src/deep.py"]),
        ("import importlib\nimportlib.import_module(f'nets.{x}')", ["nets/cnn.py", "nets/mlp.py"]),
    ],
)
def test_function_sources_include_only_imported_project_files(project, source, expected_files):
    for name in ("helper", "unused", "lib/__init__", "lib/b", "lib/c", "nets/cnn", "nets/mlp"):
        project.write_file(f"{name}.py", "")
    project.write_file("src/deep.py", "")
    project.write_file("lib/a.py", "from . import b")
    project.write_file("train.py", f"{source}\ndef train(config): pass")
    project.write_experiment()
    assert sorted(project.load_planner().experiment.code.digests) == sorted(
        [*expected_files, "train.py"]
    )


@pytest.mark.parametrize(
    ("command", "expected_files"),
    [
        ("python train.py --out out.txt", ["helper.py", "train.py"]),
        ("python -m train", ["helper.py", "train.py"]),
        ("bash run.sh", ["helper.py", "run.sh", "train.py"]),
        ("""sh -c 'python train.py "$1"' sh 1""", ["helper.py", "train.py"]),
        ("sh -c 'cd sub && python fit.py'", ["sub/fit.py"]),
        ("env PYTHONPATH=lib python sub/fit.py", ["lib/model.py", "sub/fit.py"]),
        ("sh -c 'python $ROOT/sub/fit.py'", ["sub/fit.py"]),
        ("prog --config=in.yaml --save-to out.yaml", ["in.yaml"]),
        ("ls", []),
    ],
)
def test_command_sources_include_only_referenced_files(project, command, expected_files):
    project.write_file("train.py", "import helper")
    project.write_file("run.sh", '# not unused.py\npython train.py "$@"')
    for name in ("helper.py", "unused.py", "out.txt", "config/a.yaml", "lib/model.py"):
        project.write_file(name, "")
    project.write_file("sub/fit.py", "import model")
    project.write_file("in.yaml", "")
    project.write_file("out.yaml", "")
    project.write_experiment("sources: [config]", task=f"command: {command}")
    assert sorted(project.load_planner().experiment.code.digests) == [
        "config/a.yaml",
        *expected_files,
    ]
