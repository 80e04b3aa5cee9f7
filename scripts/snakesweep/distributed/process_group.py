"""The interface that every collective backend implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal

from torch import Tensor, nn

BoundCollective = Callable[[], object]
CollectiveName = Literal["all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"]


class ProcessGroup(ABC):
    """Collectives among the ranks of a trial.

    Reductions are sums, the root is rank 0, and tensors must be contiguous.
    """

    rank = 0
    size = 1
    version: str | None = None  # of the communication library

    @abstractmethod
    def bind_collective(
        self, collective: CollectiveName, output: Tensor, input_tensor: Tensor
    ) -> BoundCollective:
        """Return the backend's own call, with its arguments bound.

        A timed loop that repeats the call then measures no snakesweep code. `all_reduce` and
        `broadcast` work in place, so for them `output` and `input_tensor` are the same tensor.
        """

    @abstractmethod
    def bind_send_recv(
        self, incoming: Tensor, source: int, outgoing: Tensor, target: int
    ) -> BoundCollective:
        """Return a call that sends `outgoing` to rank `target` and receives from rank `source`."""

    @abstractmethod
    def barrier(self) -> None: ...

    @abstractmethod
    def ddp(self, model: nn.Module) -> nn.Module:
        """Wrap `model` so that its backward pass averages gradients over the ranks."""

    def all_reduce(self, tensor: Tensor) -> None:
        self.bind_collective("all_reduce", tensor, tensor)()

    def broadcast(self, tensor: Tensor) -> None:
        self.bind_collective("broadcast", tensor, tensor)()

    def gathered(self, tensor: Tensor) -> Tensor:
        """All-gather `tensor`: return every rank's tensor, stacked in rank order."""
        output = tensor.new_empty(self.size * tensor.numel())
        self.bind_collective("all_gather", output, tensor.reshape(-1))()
        return output.view(self.size, *tensor.shape)


class SingleProcessGroup(ProcessGroup):
    """A group of one process, so that callers need no special case for non-distributed trials."""

    def bind_collective(
        self, collective: CollectiveName, output: Tensor, input_tensor: Tensor
    ) -> BoundCollective:
        return lambda: output is input_tensor or output.copy_(input_tensor)

    def bind_send_recv(
        self, incoming: Tensor, source: int, outgoing: Tensor, target: int
    ) -> BoundCollective:
        return lambda: incoming.copy_(outgoing)

    def barrier(self) -> None:
        pass

    def ddp(self, model: nn.Module) -> nn.Module:
        return model
