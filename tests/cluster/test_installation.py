"""Installing the package, and running a new project on Slurm."""

import os
import shutil
import subprocess
import sys

import pytest

from helpers.project import REPOSITORY, Project
from helpers.slurm import PROFILE
from snakesweep.cli.init import init_project


def run_command(*command, directory=None):
    subprocess.run(command, cwd=directory, check=True)


@pytest.mark.skipif(not os.environ.get("CI"), reason="downloads every dependency; set CI=true")
def test_install_from_wheel_and_git_runs_a_new_project(cluster, tmp_path, monkeypatch, request):
    clone, programs = tmp_path / "clone", tmp_path / "venv/bin"
    run_command("git", "clone", "--quiet", REPOSITORY, clone)
    run_command(sys.executable, "-m", "build", "--outdir", tmp_path, clone)  # by way of the sdist
    run_command(sys.executable, "-m", "venv", programs.parent)
    request.addfinalizer(lambda: shutil.rmtree(programs.parent))
    current_programs = os.path.dirname(sys.executable)
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(current_programs, str(programs)))
    pinned = ["--constraint", REPOSITORY / "envs/constraints.txt", *tmp_path.glob("*.whl")]
    from_git = ["--force-reinstall", "--no-deps", f"git+{clone.as_uri()}"]
    for name, source, options in [("from wheel", pinned, ()), ("git", from_git, PROFILE)]:
        run_command(programs / "pip", "install", "--quiet", "--no-compile", *source)
        run_command(programs / "snakesweep", "init", name, directory=tmp_path)
        project = Project(tmp_path / name)
        project.bin_directory = programs
        request.addfinalizer(project.stop_processes)
        project.run_snakemake(*options)
        log = project.read_table(experiment="mlp")
        assert list(log.status) == ["done"] * 4
        assert log.slurm_job.notna().all() == bool(options)
        assert "val_loss" in (project.root / "results/report.html").read_text()


def test_multi_node_example_matches_single_rank_loss(cluster, project):
    init_project(project.root, "multi-node", site=None)
    project.run_snakemake("results/ddp/log.tsv", *PROFILE)
    log = project.read_table(experiment="ddp")
    assert [len(hosts.split(",")) for hosts in log.hostname] == [1, 2]
    assert log.val_loss[1] == pytest.approx(log.val_loss[0], rel=1e-4)
    assert log.val_loss[0] < 0.6
