"""Copies data to a node's local disk, once for all the trials and ranks that run there."""

import fcntl
import os
import shutil
from functools import cache
from pathlib import Path
from string import Template

from snakesweep.filesystem import OUTPUT_PREFIX, create_private_directory
from snakesweep.model.experiment import EnvironmentSpec, Experiment
from snakesweep.values import Config, hash_text, to_canonical_json

# A copy of SLURM_TMPDIR, under a name that Snakemake does not remove from a job's environment.
PRESERVED_TMPDIR_VARIABLE = "SNAKESWEEP_SLURM_TMPDIR"


def get_scratch_directory(spec: EnvironmentSpec) -> Path | None:
    """Return the node's scratch directory. Call it in the job, whose variables it may use."""
    variables = dict(os.environ)
    if PRESERVED_TMPDIR_VARIABLE in variables:
        variables.setdefault("SLURM_TMPDIR", variables[PRESERVED_TMPDIR_VARIABLE])
    directory = Template(spec.scratch_directory or "$SLURM_TMPDIR").safe_substitute(variables)
    return Path(directory).expanduser().absolute() if directory and "$" not in directory else None


def stage_config_paths(config: Config, experiment: Experiment) -> Config:
    """Return `config` with the path in each staged field replaced by its local copy."""
    names = [name for name in experiment.staged_fields if name in config]
    return config | {
        name: stage_path(config[name], get_scratch_directory(experiment.environment))
        for name in names
    }


@cache
def stage_path(source: str, scratch_directory: Path | None) -> str:
    """Copy the file or directory `source` to `scratch_directory`, and return the copy's path.

    Without a scratch directory, or if copying fails, return the original's path. The results are
    the same with either.
    """
    original = Path(os.path.abspath(os.path.expanduser(source)))
    if not scratch_directory:
        return str(original)
    try:
        private_directory = create_private_directory(scratch_directory)
        name = hash_text(f"{original} {os.environ.get('SLURM_JOB_ID')}")
        with open(private_directory / f"{name}.lock", "a+") as version_file:
            fcntl.flock(version_file, fcntl.LOCK_EX)
            version_file.seek(0)
            # Within a job, only the first process stats the files, which may number millions.
            version = version_file.read() or _hash_file_stats(original)
            destination = private_directory / version
            _copy_once(original, destination)
            if "SLURM_JOB_ID" in os.environ and not version_file.tell():
                version_file.write(version)
    except OSError as error:
        print(
            f"{OUTPUT_PREFIX} reading {source} in place, "
            f"as copying it to {scratch_directory} failed: {error}"
        )
        return str(original)
    return str(destination / original.name)


def _hash_file_stats(original: Path) -> str:
    """Hash the path, size and modification time of `original` and of each file below it."""
    paths = [original]
    for directory, _, names in os.walk(original, followlinks=True):
        paths += [Path(directory, name) for name in names]
    entries = []
    for path in paths:
        status = path.stat()
        entries.append((str(path), status.st_size, status.st_mtime_ns))
    return hash_text(to_canonical_json(sorted(entries)))


def _copy_once(original: Path, destination: Path) -> None:
    """Copy `original` into `destination` atomically, unless another process has done so."""
    partial = destination.with_suffix(".partial")
    copy = shutil.copytree if original.is_dir() else shutil.copy
    with open(destination.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if destination.exists():
            return
        shutil.rmtree(partial, ignore_errors=True)  # left by a killed job
        try:
            partial.mkdir()
            copy(original, partial / original.name)
            partial.rename(destination)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
