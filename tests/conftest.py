"""Fixtures and settings for all tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from helpers.project import Project, skip_unless_available
from helpers.slurm import copy_workflow, start_sandbox

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# As in an activated environment, so that a command's `python` is this one.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
# Tests outnumber cores, so threads and ranks that spin while they wait would starve the rest.
os.environ.update(OMP_NUM_THREADS="1", OMPI_MCA_mpi_yield_when_idle="1")


def pytest_collection_modifyitems(items):
    """Interleave the cluster tests, which mostly wait, with the first tests, so they end early."""
    cluster_tests = [item for item in items if "cluster" in item.fixturenames]
    ordered_tests = [item for item in items if item not in cluster_tests]
    for index, item in enumerate(reversed(cluster_tests)):
        ordered_tests.insert(index * 12, item)
    items[:] = ordered_tests


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    yield project
    project.stop_processes()


@pytest.fixture
def cluster(request):
    """Start a Slurm sandbox. Mark a test `cluster(...)` to pass the sandbox settings."""
    marker = request.node.get_closest_marker("cluster")
    with start_sandbox(**{"ACCOUNTING": "no"} | (marker.kwargs if marker else {})) as cluster:
        yield cluster


@pytest.fixture
def checkout(cluster, project):
    """Return a project with a copy of the workflow, and a running cluster."""
    copy_workflow(project)
    return project


@pytest.fixture
def lmod(project, monkeypatch):
    """Set the environment of a login shell with Lmod, which offers the module `tool`."""
    init_script = "/usr/share/lmod/lmod/init/bash"
    skip_unless_available(os.path.exists(init_script), "lmod", root=False)
    project.write_file("modules/tool/1.2.lua", 'setenv("MARK", "loaded")')
    environment = subprocess.check_output(["bash", "-c", f". {init_script}; env -0"], text=True)
    for variable in environment.split("\0")[:-1]:
        monkeypatch.setenv(*variable.split("=", 1))
    monkeypatch.setenv("MODULEPATH", str(project.root / "modules"))
