"""Communication tests with several ranks on this machine."""

import shutil
from datetime import datetime

import pytest
import torch

from helpers.project import skip_unless_available

BUS_FACTORS = {  # nccl-tests', for three ranks
    "all_reduce": 4 / 3,
    "all_gather": 2 / 3,
    "reduce_scatter": 2 / 3,
    "all_to_all": 2 / 3,
    "broadcast": 1,
    "send_recv": 1,
}


def write_communication_grid(project, entry):
    project.write_file("config/grid.yaml", f"communication:\n  e: {entry}\n")


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_collectives_every_dtype_have_no_mismatches(project, backend):
    skip_unless_available(shutil.which("mpirun"), "Open MPI", root=False)
    project.write_file(
        "train.py",
        f"""
        from snakesweep.tasks.communication.collectives import CollectiveFactory
        def train(config, trial):
            for dtype in ("fp32", "fp16", "bf16"):
                factory = CollectiveFactory(trial.group, dtype, "cpu")
                for name, factor in {BUS_FACTORS}.items():
                    for count in (1, 7, 5000):
                        operation = getattr(factory, name)(count)
                        assert operation.count_mismatches() == 0, (dtype, name, count)
                        assert operation.bus_factor == factor
        """,
    )
    project.write_experiment(f"fixed: {{ranks: 3, backend: {backend}}}")
    assert project.run_in_process().trial_results[0].record.error is None


def test_workflow_communication_runs_exclusively_and_writes_outputs(project):
    project.write_file(
        "train.py",
        """
        import time
        def train(config):
            start = time.time()
            time.sleep(1)
            return {"start": start, "end": time.time()}
        """,
    )
    project.write_file(
        "config/grid.yaml",
        """
        experiments:
          other: {task: train.py:train, grid: {x: [1, 2, 3, 4, 5, 6]}}
        communication:
          e:
            fixed: {dtype: bf16, max_size: 100K, size_factor: 64, iterations: 5}
            grid: [{collective: all_gather, ranks: [2, 3]}, {collective: pairwise}]
        """,
    )
    project.run_snakemake("--cores", "8")
    assert "comm_test e:" in project.read_snakemake_log()
    table = project.read_table("measurements").query("ranks == 3")
    assert list(table.bytes) == [6, 510, 32766, 102396]  # a multiple of 3 ranks x 2 bytes
    assert list(table.algbw_GBps) == pytest.approx(list(table.bytes / table.mean_us / 1000))
    assert list(table.busbw_GBps) == pytest.approx(list(table.algbw_GBps * 2 / 3))
    assert (table.p99_us >= table.median_us).all()
    gpu_runtime = ""
    if torch.version.hip:
        gpu_runtime = f", ROCm {torch.version.hip}"
    elif torch.version.cuda:
        gpu_runtime = f", CUDA {torch.version.cuda}"
    assert set(table.libraries) == {f"torch {torch.__version__}{gpu_runtime}, gloo"}
    assert project.read_table("pairs")[["from_rank", "to_rank"]].values.tolist() == [[0, 1], [1, 0]]
    assert len([*project.root.glob("results/e/plots/*.png")]) == 3

    timed, other = project.read_table(), project.read_table(experiment="other")
    for start, duration_s in zip(timed.started_at, timed.duration_s, strict=True):
        start = datetime.fromisoformat(start).timestamp()
        assert not ((other.start < start + duration_s) & (other.end > start)).any()


def test_workflow_below_min_bandwidth_fails_and_keeps_measurements(project):
    write_communication_grid(project, "{fixed: {max_size: 64, iterations: 2, min_bandwidth: 1000}}")
    assert "below min_bandwidth=1000" in project.run_snakemake(expected_exit_code=1)
    assert list(project.read_table("measurements").bytes) == [8, 16, 32, 64]
