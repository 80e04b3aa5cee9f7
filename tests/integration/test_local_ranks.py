"""Distributed trials on one machine."""

import pickle
import shutil
import time

import pytest
import torch

from helpers.builtin_tasks import write_toy_text, write_toy_translations
from helpers.project import skip_unless_available

KILLED_ERROR = "rank 1: its process ended without returning: killed by SIGKILL"


TOY_FIELDS = "data: toy, vocabulary: 400, dropout: 0, micro_batches: 3, warmup_updates: 0, beam: 2"


NO_DROPOUT_FIELDS = ", ".join(
    f"{x}_dropout: 0" for x in ("word", "input", "hidden", "output", "weight")
)


def skip_unless_mpi():
    skip_unless_available(shutil.which("mpirun"), "Open MPI", root=False)


def test_function_with_init_process_group_runs_as_under_torchrun(project):
    project.write_file(
        "train.py",
        """
        import os, torch
        from torch import distributed
        def train(config, trial):
            distributed.init_process_group("gloo")
            distributed.all_reduce(total := torch.tensor(trial.rank + 1))
            print("from rank", os.environ["RANK"])
            trial.log(0, rank=trial.rank)
            return {"total": total, "size": trial.world_size, "port": os.environ["MASTER_PORT"]}
        """,
    )
    project.write_experiment("grid: {ranks: [1, 2, 3]}\nsplit: {workers: 3}")
    project.run_snakemake("--cores", "9")
    log = project.read_table()
    assert log[["total", "size", "rank"]].values.tolist() == [[1, 1, 0], [3, 2, 0], [6, 3, 0]]
    assert log.port.nunique() == 3
    output = project.root / log.output_file[2]
    assert "from rank 2" in output.with_name("output.rank2.log").read_text()
    assert "from rank 1" in project.run_snakesweep("try", "e", "ranks=2")


def test_single_process_trial_gets_no_rank_variables(project):
    project.write_file("train.py", "import os\ndef train(c): return {'has': 'RANK' in os.environ}")
    project.write_experiment()
    project.run_in_process()
    assert not project.read_table().has[0]


@pytest.mark.parametrize(
    ("backend", "failure", "error"),
    [
        ("mpi", "raise ValueError('no')", "rank 1: ValueError: no"),
        ("mpi", "os.kill(os.getpid(), 9)", KILLED_ERROR),
        ("gloo", "os.kill(os.getpid(), 9)", KILLED_ERROR),
    ],
)
def test_failed_rank_fails_trial_and_is_named(project, backend, failure, error):
    skip_unless_mpi()
    project.write_file(
        "train.py",
        f"""
        import os
        def train(config, trial):
            trial.group.barrier()
            if trial.rank == 1:
                {failure}
            trial.group.barrier()
        """,
    )
    project.write_experiment(f"fixed: {{ranks: 2, backend: {backend}}}\ntimeout: 60s")
    project.run_in_process()
    log = project.read_table()
    assert log.error[0].startswith(error)
    assert log.output_file[0].endswith("output.rank1.log")


def test_rank_returning_early_does_not_block_others(project):
    project.write_file("train.py", "def train(c, trial): trial.group.rank or trial.group.barrier()")
    project.write_experiment("fixed: {ranks: 2}\ntimeout: 60s")
    project.run_in_process()
    assert project.read_table().error[0].startswith("rank 0: RuntimeError")


def test_command_with_failed_rank_terminates_others(project):
    project.write_file("run.sh", '[ "$RANK" = 1 ] && echo "bad $WORLD_SIZE" && exit 3; sleep 600')
    project.write_experiment("fixed: {ranks: 3}\ntimeout: 60s", task="command: sh run.sh")
    project.run_in_process()
    assert project.read_table().error[0] == "rank 1: exit code 3: bad 3"


def test_ranks_with_same_global_batch_match_single_process(project):
    """410 examples in batches of 204 leave 2 for the last step, so the third rank has none."""
    skip_unless_mpi()
    project.write_experiment(
        """
        fixed: {data: breast_cancer, epochs: 3, lr: 0.3, scale_lr: false, momentum: 0.9}
        grid:
          - {batch_size: 204}
          - {ranks: 3, batch_size: 68, backend: gloo, algorithm: allreduce}
          - {ranks: 2, batch_size: 102, backend: gloo, algorithm: ddp}
          - {ranks: 2, batch_size: 102, backend: mpi, algorithm: [allreduce, ddp]}
        timeout: 90s
        """,
        task="task: logreg",
    )
    results = project.run_in_process()
    assert results.status_counts["done"] == 5
    files = [
        results.store.get_trial_directory(result.trial.id).checkpoints.single_process_path
        for result in results.trial_results
    ]
    single_process, *multi_process = (
        pickle.loads(file.read_bytes())["model"]["weight"] for file in files
    )
    for weights in multi_process:
        torch.testing.assert_close(weights, single_process)
    log = project.read_table()
    assert list(log.train_loss) == pytest.approx([log.train_loss[0]] * 5, rel=1e-5)
    assert list(log.val_loss) == pytest.approx([log.val_loss[0]] * 5, rel=1e-5)


@pytest.mark.parametrize(
    ("task", "fields", "single_process", "multi_process"),
    [
        ("gnmt", f"{TOY_FIELDS}, batch_size: 12, clip_norm: 0.1", "", "ranks: 2"),
        ("transformer", f"{TOY_FIELDS}, batch_size: 72", "", "ranks: 2, algorithm: ddp"),
        (
            "awd_lstm",
            f"data: text, scale_lr: false, {NO_DROPOUT_FIELDS}",
            "batch_size: 6",
            "ranks: 2, batch_size: 3",
        ),
    ],
)
def test_text_model_ranks_match_single_process(
    project, task, fields, single_process, multi_process
):
    write_toy_text(lines=60), write_toy_translations(train=37, val=5)
    project.write_experiment(
        f"fixed: {{{fields}, size: small, epochs: 2, optimizer: sgd, lr: 0.05, precision: fp32}}\n"
        f"grid: [{{{single_process}}}, {{{multi_process}}}]",
        task=f"task: {task}",
    )
    results = project.run_in_process()
    files = [
        results.store.get_trial_directory(result.trial.id).checkpoints.single_process_path
        for result in results.trial_results
    ]
    torch.testing.assert_close(*(pickle.loads(file.read_bytes())["model"] for file in files))
    one, two = project.read_table("curves").groupby("trial").last().to_dict("records")
    assert one == pytest.approx(two, rel=1e-5)


def test_resnet_ranks_resumed_mid_epoch_produce_same_curve(project):
    """Three ranks, since with two the order of a sum cannot matter."""
    fields = "data: digits, epochs: 2, batch_size: 12, val_fraction: 0.5, ranks: 3, algorithm: ddp"
    project.write_experiment(f"fixed: {{{fields}}}", task="task: resnet20")
    project.run_in_process()
    uninterrupted_curves = project.read_table("curves")

    def interrupt_mid_epoch():
        """Return whether SIGTERM stopped the worker mid-epoch, and not at an epoch's end."""
        shutil.rmtree(project.root / "results")
        worker = project.start_program("snakesweep", "worker", "e")
        project.wait_for_file("results/e/trials/*/checkpoints/1.0.pkl")
        time.sleep(0.05)
        worker.terminate()
        worker.wait()
        saves = project.root.glob("results/e/trials/*/checkpoints/2.1.pkl")
        return any(pickle.loads(file.read_bytes())["position"]["batch"] for file in saves)

    assert any(interrupt_mid_epoch() for _ in range(5))
    project.run_in_process()
    assert project.read_table("curves").equals(uninterrupted_curves)


@pytest.mark.parametrize(
    ("save_condition", "loaded"), [("True", "[0, 1]"), ("trial.rank == 0", "[0, 0]")]
)
def test_trial_load_returns_own_state_or_that_of_rank_0(project, save_condition, loaded):
    project.write_file(
        "train.py",
        f"""
        import torch
        def train(config, trial):
            if state := trial.load():
                owners = trial.group.gathered(torch.tensor(state["owner"])).tolist()
                return {{"owners": str(owners), "step": state["step"]}}
            for step in range(5):
                if {save_condition}:
                    trial.save({{"owner": trial.rank, "step": step}})
                trial.group.barrier()
            raise ValueError
        """,
    )
    project.write_experiment("fixed: {ranks: 2}")
    project.run_in_process()
    assert len([*project.root.glob("results/e/trials/*/checkpoints/*")]) <= 4
    project.run_in_process()
    assert project.read_table("curves")[["step", "owners"]].values.tolist() == [[4, loaded]]


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("backend: nccl", "backend=nccl: it needs a GPU, and torch"),
        ("device: cuda", "device=cuda: torch"),
        ("nodes: 2", "nodes=2 needs a Slurm job"),
        ("backend: mpi", "this machine has no `mpirun`"),
    ],
)
def test_trial_with_missing_capability_records_reason(project, monkeypatch, fields, reason):
    monkeypatch.setenv("PATH", "")
    project.write_experiment(f"fixed: {{data: breast_cancer, {fields}}}", task="task: logreg")
    project.run_in_process()
    assert project.read_table().error[0].startswith(reason)


@pytest.mark.parametrize(
    ("launch", "error"),
    [
        ('shift 2; exec REAL -n 3 "$@"', "3 ranks were started, not 2"),
        # As an MPI library that the launcher does not know: attempt process has a world size of 1.
        (
            'shift 5; for rank in 0 1; do OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=2 "$@" &'
            " done; wait",
            "of 1, not",
        ),
    ],
)
def test_mpi_launch_with_wrong_world_size_fails(project, monkeypatch, launch, error):
    skip_unless_mpi()
    script = f"#!/bin/sh\n{launch.replace('REAL', shutil.which('mpirun'))}"
    project.write_file("bin/mpirun", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"), prepend=":")
    project.write_experiment(
        "fixed: {data: breast_cancer, ranks: 2, backend: mpi}", task="task: logreg"
    )
    project.run_in_process()
    assert error in project.read_table().error[0]


def test_pool_termination_does_not_stop_trial(project):
    project.write_file(
        "train.py",
        """
        import multiprocessing, time
        def train(config, trial):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map_async(time.sleep, [600, 600])
                time.sleep(0.3)
            trial.save(0)
            return {"stopping": trial.stopping}
        """,
    )
    project.write_experiment("timeout: 30s")
    project.run_in_process()
    assert project.read_table()[["status", "stopping"]].values.tolist() == [["done", False]]


def test_mpi_all_reduce_supports_bool_and_int8(project):
    skip_unless_mpi()
    project.write_file(
        "train.py",
        """
        import torch
        def train(config, trial):
            trial.group.all_reduce(flags := torch.tensor([trial.rank == 1, False]))
            trial.group.all_reduce(small := torch.tensor([-3], dtype=torch.int8))
            return {"sums": str(flags.tolist() + small.tolist())}
        """,
    )
    project.write_experiment("fixed: {ranks: 2, backend: mpi}")
    project.run_in_process()
    assert list(project.read_table().sums) == ["[True, False, -6]"]
