"""Selects and describes a trial's device."""

import platform
import re
import resource
import socket
import sys
from functools import cache
from pathlib import Path

import torch

from snakesweep.exceptions import TrialError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def select_device(requested: object, gpus_per_rank: int, local_rank: int | None) -> str:
    """Return the torch device of this process.

    `requested` is the config's `device`. If a GPU was requested or allocated but is unusable, raise
    `TrialError` instead of falling back to the CPU.
    """
    if requested == "cpu":
        return "cpu"
    if not torch.cuda.is_available():
        if requested == "cuda":
            raise TrialError(f"device=cuda: {explain_missing_gpu()}.")
        if gpus_per_rank:
            raise TrialError(
                f"the job has a GPU, but {explain_missing_gpu()}. For the CPU, set device=cpu."
            )
        return "cpu"
    if local_rank is None:
        return "cuda"
    # If Slurm binds each rank to its GPU, only that GPU is visible and its index is 0.
    index = local_rank * max(gpus_per_rank, 1) % torch.cuda.device_count()
    torch.cuda.set_device(index)
    return f"cuda:{index}"


def has_native_bf16(device: str) -> bool:
    """Return whether `device` has bf16 instructions.

    Older GPUs, and other CPUs with AVX-512, emulate bf16 more slowly than they compute in fp32.
    """
    if device == "cpu":
        has_instructions = bool(re.search(r"\b(avx512|amx)_bf16\b", _read_cpu_info()))
        return has_cpu_bf16_support() and has_instructions
    return bool(torch.cuda.is_bf16_supported(including_emulation=False))


def has_cpu_bf16_support() -> bool:
    has_onednn: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    return has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def explain_missing_gpu() -> str:
    if torch.version.cuda or torch.version.hip:
        return f"torch {torch.__version__} finds no usable GPU on {socket.gethostname()}"
    return f"torch {torch.__version__} was built without GPU support"


def synchronize_device(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def get_hardware_name(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name()
    match = re.search(r"^model name\s*: (.+)", _read_cpu_info(), re.MULTILINE)
    return match[1].strip() if match else f"{platform.machine()} CPU"


def get_peak_memory_mb(device: str) -> tuple[float, float]:
    """Return this process's peak resident memory, and its peak GPU tensor memory."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    return host_bytes / 2**20, 0 if device == "cpu" else torch.cuda.max_memory_allocated() / 2**20


@cache
def _read_cpu_info() -> str:
    return Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
