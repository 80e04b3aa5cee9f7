"""Opens the process group for a trial's `backend`."""

import os
from typing import get_args

import torch

from snakesweep.distributed.backend_names import Backend
from snakesweep.distributed.devices import explain_missing_gpu
from snakesweep.distributed.process_group import ProcessGroup
from snakesweep.distributed.torch_backend import TorchProcessGroup
from snakesweep.exceptions import TrialError, format_unknown_name

BACKENDS = ("auto", *get_args(Backend))


def open_process_group(backend: str, device: str, has_own_gpu: bool) -> ProcessGroup:
    """Join the trial's process group. `auto` selects NCCL if it is usable, and gloo otherwise."""
    if backend not in BACKENDS:
        raise TrialError(format_unknown_name("backend", backend, BACKENDS))
    if backend in ("auto", "nccl"):
        reason = _explain_unavailable_nccl(device, has_own_gpu)
        if reason and backend == "nccl":
            raise TrialError(f"backend=nccl: {reason}.")
        backend = "gloo" if reason else "nccl"
    group = _open_mpi_group(device) if backend == "mpi" else TorchProcessGroup(backend, device)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    # If Slurm cannot launch this MPI library, each process gets a group of size 1.
    if (group.rank, group.size) != (rank, size):
        raise TrialError(
            f"{group.version} made this rank {group.rank} of {group.size}, not {rank} of {size}. "
            "Give srun this MPI's `--mpi` option, under `srun` in config/site.yaml."
        )
    return group


def _explain_unavailable_nccl(device: str, has_own_gpu: bool) -> str | None:
    """Return the reason that NCCL cannot be used, or None if it can."""
    if device == "cpu":
        return "it needs a GPU, and " + (
            "device=cpu" if torch.cuda.is_available() else explain_missing_gpu()
        )
    if not torch.distributed.is_nccl_available():
        return f"torch {torch.__version__} was built without it"
    local_rank_count, gpu_count = int(os.environ["LOCAL_WORLD_SIZE"]), torch.cuda.device_count()
    if not has_own_gpu and gpu_count < local_rank_count:
        return f"it needs a GPU for each rank, and {local_rank_count} ranks share {gpu_count}"
    return None


def _open_mpi_group(device: str) -> ProcessGroup:
    try:
        from snakesweep.distributed.mpi_backend import MpiProcessGroup
    except (ImportError, RuntimeError) as error:
        raise TrialError(f"backend=mpi needs mpi4py and an MPI library: {error}") from None
    return MpiProcessGroup(device)
