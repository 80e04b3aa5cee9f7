"""Behavior that must not depend on the Python version of the controller or of a trial."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.project import skip_unless_available
from snakesweep.runtime.import_hooks import STARTUP_DIRECTORY

SYSTEM_PYTHON = "/usr/bin/python3"


LOADER_TASK = """
    import os, signal, torch
    from torch.utils.data import DataLoader, Dataset

    ORDER = torch.randperm(1000)

    class FirstIndex(Dataset):
        def __init__(self, x):
            self.x = x
        def __len__(self):
            return 20
        def __getitem__(self, index):
            print(f"worker of trial {self.x}")
            return ORDER[0]

    def ignore_sigterm(_worker):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def train(config):
        loader = DataLoader(FirstIndex(config.x), num_workers=2, worker_init_fn=ignore_sigterm)
        batches = iter(loader)
        values = [int(next(batches)), int(next(batches))]
        for child in open(f"/proc/self/task/{os.getpid()}/children").read().split():
            os.kill(int(child), signal.SIGTERM)
        values += [int(batch) for batch in batches]
        return {"matching_count": values.count(int(ORDER[0]))}
"""


def test_loader_workers_share_import_state_survive_sigterm_and_use_own_log(project):
    project.write_file("train.py", LOADER_TASK)
    project.write_experiment("grid: {x: [1, 2]}\nfixed: {seed: 1}")
    project.run_in_process()
    log = project.read_table()
    assert list(log.matching_count) == [20, 20]
    for x, output_file in zip(log.x, log.output_file, strict=True):
        output = Path(output_file).read_text()
        assert output.count("worker of trial") == output.count(f"worker of trial {x}") == 20


def test_task_can_set_its_own_start_method(project):
    project.write_file(
        "train.py",
        """
        import multiprocessing
        multiprocessing.set_start_method("spawn")
        def train(config):
            return {"method": multiprocessing.get_start_method()}
        """,
    )
    project.write_experiment()
    project.run_in_process()
    assert list(project.read_table().method) == ["spawn"]


def test_annotation_imported_under_type_checking_is_not_evaluated(project):
    project.write_file(
        "train.py",
        """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from argparse import Namespace
        def train(config: Namespace, trial: Namespace) -> Namespace:
            return {"score": config.x + trial.rank}
        """,
    )
    project.write_experiment("grid: {x: [3]}")
    project.run_in_process()
    assert list(project.read_table().score) == [3]


@pytest.fixture
def older_venv(project):
    check = "import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))"
    is_older = os.path.exists(SYSTEM_PYTHON) and not subprocess.call([SYSTEM_PYTHON, "-c", check])
    skip_unless_available(is_older, "a system Python from 3.11 to 3.14", root=False)
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", "older"], check=True)
    project.write_file("config/site.yaml", "venv: older")


def test_trial_runs_in_environment_with_older_python(project, older_venv):
    project.write_file(
        "train.py",
        """
        import sys
        def train(config, trial):
            trial.log(1, loss=config.x)
            trial.save(config)
            return {"minor": sys.version_info.minor, "saved": trial.load().x}
        """,
    )
    project.write_experiment("grid: {x: [2]}")
    project.run_in_process()
    log = project.read_table()
    assert 11 <= log.minor[0] < 15
    assert log.saved[0] == log.loss[0] == 2


def test_public_api_imports_in_trial_and_subprocess_with_older_python(project, older_venv):
    project.write_file(
        "train.py",
        """
        import subprocess, sys
        from snakesweep import AttributeDict, Trial
        def train(config, trial):
            subprocess.run([sys.executable, "-c", "from snakesweep import Trial"], check=True)
            return {"is_typed": type(config) is AttributeDict and type(trial) is Trial}
        """,
    )
    project.write_experiment()
    project.run_in_process()
    assert list(project.read_table().is_typed) == [True]


@pytest.mark.parametrize("source", ["invalid syntax", "from typing import Missing", "int[str]"])
def test_sitecustomize_with_unsupported_python_runs_site_module_silently(project, source):
    """`source` raises the errors that the package raises on a Python that is too old."""
    project.write_file("snakesweep/__init__.py", source)
    project.write_file("site/sitecustomize.py", "print('site')")
    startup = shutil.copytree(STARTUP_DIRECTORY, project.root / "snakesweep/runtime/startup")
    variables = {"PYTHONPATH": f"{startup}:{project.root / 'site'}"}
    process = subprocess.run([sys.executable, "-c", ""], env=variables, capture_output=True)
    assert (process.stdout, process.stderr) == (b"site\n", b"")
