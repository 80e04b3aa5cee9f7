"""`snakesweep tensorboard --slurm`."""

import re
from pathlib import Path

from helpers.project import wait_until
from helpers.slurm import list_job_ids, run_slurm
from helpers.tensorboard_client import TensorBoardClient, assert_is_private


def test_slurm_server_is_private_listed_and_stoppable(checkout, lmod):
    checkout.write_experiment("grid: {x: [1, 2]}")
    checkout.run_in_process()
    checkout.write_file("else where/.keep", "")
    options = "--cpus=1", "--mem=1G", "--time=10m", "--workdir=else where", "--modules=tool/1.2"
    output = checkout.run_snakesweep("tensorboard", "e", "--slurm", *options)
    job = re.search(r"Submitted job (\d+)", output)[1]
    assert run_slurm("squeue", "-ho%c %m %l %Z") == f"1 1G 10:00 {checkout.root}/else where"
    port, node = re.search(r"ssh -N -L (\d+):(\S+):\1 \S+@", output).groups()
    address = re.search(r"NodeAddr=(\S+)", run_slurm("scontrol", "show", "node", node))[1]
    client = TensorBoardClient(
        lambda: output.replace(f"localhost:{port}", f"{address}:{port}")
    )  # the tunnel
    wait_until(lambda: len(client.get_json("runs")) == 2)
    assert_is_private(client)
    assert client.url.partition("token=")[2] not in run_slurm("scontrol", "show", "job", job)
    assert Path(list_job_ids("--format=%k")[0]).stat().st_mode & 0o077 == 0
    listing = checkout.run_snakesweep("tensorboard", "--list")
    assert re.search(rf"Job {job}: .* with \d+:\d\d left", listing)
    assert client.url.replace(address, "localhost") in listing
    checkout.run_snakesweep("tensorboard", "--stop", job)
    wait_until(lambda: not list_job_ids())
    failed = checkout.run_snakesweep(
        "tensorboard", "--slurm", "--mem=1G", "--modules=nope", expected_exit_code=1
    )
    assert "module nope did not load" in failed
