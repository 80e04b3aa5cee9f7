"""Averages gradients across ranks, with DDP or with one all-reduce per step."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from snakesweep.distributed.process_group import ProcessGroup


class Replica:
    """This rank's copy of the model, for one rank or DDP: it needs no explicit reduction."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.parameters = model, list(model.parameters())

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def accumulate_gradients(self, is_last: bool) -> AbstractContextManager[None]:
        """Return the context for one micro-batch. DDP reduces gradients only on the last."""
        if isinstance(self.model, DistributedDataParallel) and not is_last:
            return self.model.no_sync()
        return nullcontext()


class FlatBufferReplica(Replica):
    """MLBench's all-reduce. Every gradient is a view of one buffer, sent as one message."""

    def __init__(self, model: nn.Module, group: ProcessGroup) -> None:
        super().__init__(model)
        self.group = group
        parameters = self.parameters
        self.gradient_buffer = parameters[0].new_zeros(sum(p.numel() for p in parameters))
        chunks = torch.split(self.gradient_buffer, [p.numel() for p in parameters])
        for parameter, chunk in zip(parameters, chunks, strict=True):
            parameter.grad = chunk.as_strided(parameter.shape, parameter.stride())

    def zero_grad(self) -> None:
        self.gradient_buffer.zero_()

    def all_reduce_gradients(self) -> None:
        self.group.all_reduce(self.gradient_buffer)
        self.gradient_buffer /= self.group.size


def create_replica(
    model: nn.Module, algorithm: str, group: ProcessGroup, use_cuda_graphs: bool
) -> Replica:
    """Wrap `model` for `algorithm`. CUDA graphs need the flat buffer's fixed addresses."""
    if algorithm == "ddp":
        return Replica(group.ddp(model))
    return FlatBufferReplica(model, group) if group.size > 1 or use_cuda_graphs else Replica(model)
