"""A real Slurm cluster, and a copy of the checkout to run the literal `--profile slurm` in."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from helpers.project import REPOSITORY, skip_unless_available, wait_until

SANDBOX = REPOSITORY / "tests" / "slurm-sandbox"
PROFILE = ("--profile", "slurm")


def run_slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def list_job_ids(*options):
    return run_slurm("squeue", "-h", "-o", "%i", *options).split()


def wait_for_job_count(count):
    return wait_until(lambda: len(ids := list_job_ids()) == count and ids)


def read_running_attempts(project):
    """Return the records of the running trials."""
    paths = project.root.glob("results/*/trials/*/attempt.json")
    records = [json.loads(path.read_text()) for path in paths]
    return [record for record in records if record["status"] == "running"]


class Cluster:
    """A Slurm sandbox whose state is in `directory`."""

    def __init__(self, directory):
        self.directory = Path(directory)

    def start(self, **settings):
        subprocess.run([SANDBOX, "up", self.directory], check=True, env=os.environ | settings)

    def crash_node(self, node):
        os.kill(self._read_pid(node), signal.SIGKILL)

    def run_on_node(self, node, *command):
        run_slurm("nsenter", "--target", str(self._read_pid(node)), "--net", *command)

    def _read_pid(self, node):
        return int((self.directory / f"{node}.pid").read_text())


@contextmanager
def start_sandbox(**settings):
    skip_unless_available(shutil.which("slurmd", path="/usr/sbin:/sbin"), "Debian's slurm-wlm")
    # Not pytest's directory, whose path is too long for the sockets in it.
    with (
        tempfile.TemporaryDirectory(prefix="slurm-") as directory,
        pytest.MonkeyPatch.context() as env,
    ):
        try:
            cluster = Cluster(directory)
            cluster.start(**settings)
            env.setenv("SLURM_CONF", f"{directory}/slurm.conf")
            yield cluster
        finally:
            subprocess.run([SANDBOX, "down", directory], check=True)


def copy_workflow(project):
    for name in ("Snakefile", "rules", "profiles", "envs", "slurm"):
        subprocess.run(["cp", "-a", REPOSITORY / name, project.root], check=True)
