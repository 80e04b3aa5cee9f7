"""Special characters in paths and values pass unchanged from the grid through Slurm to the logs."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

from helpers.project import Project
from helpers.slurm import PROFILE, copy_workflow, run_slurm

SPECIAL_CHARACTERS = """a'b "c" {x} {{y}} {0} $HOME $(touch ran) `touch ran`; \\ 5%j é"""


@pytest.fixture
def unicode_project(tmp_path, monkeypatch):
    project = Project(tmp_path / "Zoë's thèse {v2}")
    monkeypatch.chdir(project.root)
    copy_workflow(project)
    yield project
    project.stop_processes()


def test_slurm_special_characters_are_not_interpreted(cluster, unicode_project):
    text, mark = f"<b>{SPECIAL_CHARACTERS}\tand\nmore", 'a\'b "c" {x} `touch ran`;\t\n'
    options = ["--mail-type=END", shlex.quote(f"--mail-user={SPECIAL_CHARACTERS}")]
    site = {"results": "mes résultats", "env": {"MARK": mark}, "sbatch": options}
    unicode_project.write_file("config/site.yaml", json.dumps(site))
    unicode_project.write_file(
        "mon code/entraîne moi.py",
        """
        import os
        def train(config):
            return {"got": config.text, "mark": os.environ["MARK"]}
        """,
    )
    experiment = {"task": "mon code/entraîne moi.py:train", "fixed": {"text": text}}
    unicode_project.write_file("config/grid.yaml", json.dumps({"experiments": {"é": experiment}}))
    unicode_project.run_snakemake(*PROFILE)
    [logged] = pd.read_csv("mes résultats/é/log.tsv", sep="\t").itertuples()
    assert (logged.text, logged.got, logged.mark) == (text, text, mark)
    assert f"MailUser={SPECIAL_CHARACTERS}" in run_slurm(
        "scontrol", "show", "job", str(logged.slurm_job)
    )
    page = Path("mes résultats/report.html").read_text()
    assert "&lt;b&gt;a" in page
    assert "<b>a" not in page
    assert not list(unicode_project.root.rglob("ran"))


@pytest.mark.parametrize("name", ["50%j", "a `touch ran`"])
def test_slurm_unsafe_directory_name_is_rejected(cluster, tmp_path, name):
    copy_workflow(project := Project(tmp_path / name))
    project.write_experiment()
    assert "rename it without" in project.run_snakemake(*PROFILE, expected_exit_code=1)
    assert "rename it without" in project.run_snakesweep(
        "submit", "e", "--workers=1", expected_exit_code=1
    )
    assert not run_slurm("squeue", "--noheader", "--states=all")
