"""Planning with the runtime environment of a site file."""

import pytest

from helpers.project import REPOSITORY


@pytest.mark.parametrize("example", sorted(REPOSITORY.glob("config/sites/*.yaml")), ids=str)
def test_example_site_plans_distributed_job(project, monkeypatch, example):
    for variable in ("SCRATCH", "HOME", "MEMBERWORK"):
        monkeypatch.setenv(variable, str(project.root))
    project.write_file("venvs/train/bin/activate", "")
    project.write_file("config/site.yaml", example.read_text())
    project.write_experiment("fixed: {ranks: 16, nodes: 2}\nresources: {gpus: 1}")
    assert "--ntasks-per-node=8 --gpus-per-node=8" in project.format_preview()


@pytest.mark.parametrize(
    ("site", "error"),
    [
        ("venv: nowhere", "there is no"),
        ("conda: envs/nothing.yaml", "there is no"),
        ("container: a.sif\nmodules: cuda", "`container` cannot be combined with"),
        ("env: {NCCL DEBUG: INFO}", "cannot name an environment variable"),
        ("sbatch: --nodes=2", "`ranks` and `nodes`"),
    ],
)
def test_invalid_site_fails_planning(project, site, error):
    project.write_file("config/site.yaml", site)
    project.write_experiment()
    assert error in project.get_planning_error()
