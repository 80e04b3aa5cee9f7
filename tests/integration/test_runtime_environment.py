"""GPUs, local disks and software environments. A fake `nvidia-smi` lists the GPUs."""

import shutil
import venv

import pytest

from helpers.site_software import read_environment_metrics, write_software_project


def test_concurrent_jobs_get_different_gpus(project, monkeypatch):
    project.write_file("bin/nvidia-smi", "#!/bin/sh\nseq -f 'GPU %g: Fake' 0 3").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    project.write_file(
        "train.py",
        """
        import glob, os, time
        def train(config):
            gpu = os.environ["CUDA_VISIBLE_DEVICES"]
            os.mkdir(f"using-{gpu}")
            open(f"seen-{gpu}", "w")
            while len(glob.glob("seen-*")) < 2:
                time.sleep(0.05)
            time.sleep(0.5)
            os.rmdir(f"using-{gpu}")
            return {"gpu": gpu}
        """,
    )
    project.write_experiment(
        "grid: [{x: [1, 2, 3, 4]}, {ranks: 3}]\nresources: {gpus: 1}\ntimeout: 60s"
    )
    project.run_snakemake("--cores", "8", expected_exit_code=1)
    log = project.read_table()
    assert set(log.gpu[:4]) == {1, 3}
    assert list(log.error.fillna("")) == [""] * 4 + ["it needs 3 GPUs, and this machine has 2."]


def test_builtin_data_is_staged_in_scratch_directory(project, monkeypatch):
    monkeypatch.setenv("DISK", str(project.root / "local disk"))
    project.write_file("config/site.yaml", "local: ${DISK}/mine")
    project.write_experiment("grid: {data: breast_cancer, epochs: [1, 2]}", task="task: logreg")
    assert project.run_in_process().status_counts["done"] == 2
    assert len([*project.root.glob("local disk/mine/*/*/breast_cancer*/train_inputs")]) == 1


def test_bare_venv_runs_trials_with_site_variables(project, monkeypatch):
    monkeypatch.setenv("CARD", "hsn0")
    venv.create(project.root / "my env", symlinks=True)
    write_software_project(project, "venv: my env\nenv: {MARK: $CARD}")
    project.run_snakemake()
    assert read_environment_metrics(project) == (
        str(project.root / "my env"),
        "hsn0",
        "hsn0 a'b $HOME;",
    )


@pytest.mark.skipif(not shutil.which("conda"), reason="needs conda")
def test_conda_file_is_deployed_and_activated(project):
    write_software_project(project, "conda: misspelt")
    assert "conda has no environment misspelt" in project.run_snakemake(expected_exit_code=1)
    packages = "channels: [conda-forge]\ndependencies: [python=3.13]"
    project.write_file("envs/mine.yaml", f"{packages}\nvariables: {{MARK: active}}")
    write_software_project(project, "conda: envs/mine.yaml")
    project.run_snakemake()
    prefix, *marks = read_environment_metrics(project)
    assert prefix.startswith(str(project.root / ".snakemake/conda"))
    assert marks == ["active", "active a'b $HOME;"]
