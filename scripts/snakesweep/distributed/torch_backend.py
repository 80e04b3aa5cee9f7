"""gloo and NCCL, through torch.distributed. On AMD GPUs, torch's `nccl` is RCCL."""

from functools import partial

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from snakesweep.distributed.process_group import BoundCollective, CollectiveName, ProcessGroup
from snakesweep.exceptions import TrialError

# torch 2.13 deprecates the old names, and torch 2.11 lacks the new ones.
_all_gather = getattr(distributed, "all_gather_single", distributed.all_gather_into_tensor)
_reduce_scatter = getattr(distributed, "reduce_scatter_single", distributed.reduce_scatter_tensor)


class TorchProcessGroup(ProcessGroup):
    """The default process group of `torch.distributed`, initialized if necessary."""

    def __init__(self, backend: str, device: str) -> None:
        self._backend = backend
        if not distributed.is_initialized():
            gpu = torch.device(device) if backend == "nccl" else None
            distributed.init_process_group(backend, device_id=gpu)
        elif backend not in distributed.get_backend_config():
            raise TrialError(f"backend={backend}, but torch.distributed was started with another.")
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self.version = _get_nccl_version() if backend == "nccl" else backend

    def bind_collective(
        self, collective: CollectiveName, output: Tensor, input_tensor: Tensor
    ) -> BoundCollective:
        match collective:
            case "all_reduce":
                return partial(distributed.all_reduce, output)
            case "broadcast":
                return partial(distributed.broadcast, output, 0)
            case "all_gather":
                return partial(_all_gather, output, input_tensor)
            case "reduce_scatter":
                return partial(_reduce_scatter, output, input_tensor)
            case "all_to_all":
                return partial(distributed.all_to_all_single, output, input_tensor)

    def bind_send_recv(
        self, incoming: Tensor, source: int, outgoing: Tensor, target: int
    ) -> BoundCollective:
        # gloo would treat the device pointer as a host address.
        if incoming.is_cuda and self._backend == "gloo":
            raise TrialError("gloo cannot send or receive on a GPU. Use nccl, or device=cpu.")
        # Submit both as one batch, or NCCL's send can block on a receive queued after it.
        transfers = [
            distributed.P2POp(distributed.irecv, incoming, source),
            distributed.P2POp(distributed.isend, outgoing, target),
        ]
        return lambda: [work.wait() for work in distributed.batch_isend_irecv(transfers)]

    def barrier(self) -> None:
        distributed.barrier()

    def ddp(self, model: nn.Module) -> nn.Module:
        return DistributedDataParallel(model, gradient_as_bucket_view=True)


def _get_nccl_version() -> str:
    numbers = torch.cuda.nccl.version()  # type: ignore[no-untyped-call]
    return f"{'RCCL' if torch.version.hip else 'NCCL'} {'.'.join(map(str, numbers))}"
