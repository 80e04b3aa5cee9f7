"""The MPI backend. It uses mpi4py, because torch's wheels are built without MPI."""

import ctypes
from functools import cache, partial
from typing import Any

import torch
from mpi4py import MPI
from torch import Tensor, nn
from torch.futures import Future

from snakesweep.distributed.process_group import BoundCollective, CollectiveName, ProcessGroup
from snakesweep.distributed.torch_backend import TorchProcessGroup
from snakesweep.exceptions import TrialError

HALF_PRECISION_DTYPES = (torch.float16, torch.bfloat16)
GPU_SUPPORT_FUNCTIONS = (
    "MPIX_Query_cuda_support",
    "MPIX_Query_rocm_support",
    "MPIX_Query_hip_support",
)
MPI_DATATYPES = {
    torch.float32: MPI.FLOAT,
    torch.float64: MPI.DOUBLE,
    torch.int32: MPI.INT32_T,
    torch.int64: MPI.INT64_T,
    torch.int8: MPI.INT8_T,
    torch.bool: MPI.C_BOOL,
    torch.uint8: MPI.UINT8_T,
    # MPI has no 16-bit float types, so these are sent as raw bits.
    **dict.fromkeys(HALF_PRECISION_DTYPES, MPI.INT16_T),
}


class MpiProcessGroup(ProcessGroup):
    """The ranks of `MPI.COMM_WORLD`."""

    def __init__(self, device: str) -> None:
        self._world = MPI.COMM_WORLD
        self.rank, self.size = self._world.rank, self._world.size
        vendor, version_numbers = MPI.get_vendor()
        self.version = f"{vendor} {'.'.join(map(str, version_numbers))}"
        library = ctypes.CDLL(MPI.__file__)
        queries = (getattr(library, function, None) for function in GPU_SUPPORT_FUNCTIONS)
        if device != "cpu" and not any(query() for query in queries if query is not None):
            raise TrialError(f"{self.version} cannot read GPU memory here. Set device=cpu.")

    def bind_collective(
        self, collective: CollectiveName, output: Tensor, input_tensor: Tensor
    ) -> BoundCollective:
        world, source, target = self._world, _to_mpi_buffer(input_tensor), _to_mpi_buffer(output)
        match collective:
            case "all_reduce":
                sum_op = _get_sum_op(output.dtype, output.is_cuda)
                return partial(world.Allreduce, MPI.IN_PLACE, target, sum_op)
            case "broadcast":
                return partial(world.Bcast, target)
            case "all_gather":
                return partial(world.Allgather, source, target)
            case "reduce_scatter":
                sum_op = _get_sum_op(output.dtype, output.is_cuda)
                return partial(world.Reduce_scatter_block, source, target, sum_op)
            case "all_to_all":
                return partial(world.Alltoall, source, target)

    def bind_send_recv(
        self, incoming: Tensor, source: int, outgoing: Tensor, target: int
    ) -> BoundCollective:
        tag = 0
        sent, received = _to_mpi_buffer(outgoing), _to_mpi_buffer(incoming)
        return partial(self._world.Sendrecv, sent, target, tag, received, source)

    def barrier(self) -> None:
        self._world.Barrier()

    def ddp(self, model: nn.Module) -> nn.Module:
        """Wrap `model` in DDP over gloo, since DDP needs a torch group. Gradients use MPI."""
        parallel: Any = TorchProcessGroup("gloo", "cpu").ddp(model)
        parallel.register_comm_hook(self, _average_gradients)
        return parallel  # type: ignore[no-any-return]


def _average_gradients(
    group: ProcessGroup, bucket: torch._C._distributed_c10d.GradBucket
) -> Future[Tensor]:
    group.all_reduce(bucket.buffer())
    averaged: Future[Tensor] = Future()
    averaged.set_result(bucket.buffer().div_(group.size))
    return averaged


def _to_mpi_buffer(tensor: Tensor) -> tuple[MPI.buffer, MPI.Datatype]:
    # MPI does not wait for the CUDA stream that is still writing the tensor.
    if tensor.is_cuda:
        torch.cuda.synchronize()
    # Use a byte view, because mpi4py does not support bf16. The buffer keeps the tensor alive.
    return MPI.buffer(tensor.detach().view(-1).view(torch.uint8)), MPI_DATATYPES[tensor.dtype]


@cache
def _get_sum_op(dtype: torch.dtype, is_on_gpu: bool) -> MPI.Op:
    if dtype == torch.bool:  # torch's sum of booleans is a logical OR
        return MPI.LOR
    if dtype not in HALF_PRECISION_DTYPES:
        return MPI.SUM
    if is_on_gpu:
        raise TrialError("MPI cannot sum fp16 or bf16 on a GPU. Use fp32, or nccl.")

    def add(addend: Any, total: Any, _: MPI.Datatype) -> None:
        if len(total):  # a rank's chunk of a small message may be empty
            torch.frombuffer(total, dtype=dtype).add_(torch.frombuffer(addend, dtype=dtype))

    return MPI.Op.Create(add, commute=True)
