"""Captures and replays CUDA graphs: launching small kernels costs more than running them."""

import gc
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Eager runs of a shape before its capture. They load its kernels, and rare shapes are not captured.
EAGER_RUN_COUNT = 2
MAX_GRAPHS = 500

GraphFunction = Callable[[Sequence[Tensor], Tensor], Tensor]  # takes a batch and a scalar
BatchShapes = tuple[torch.Size, ...]


class CapturedGraph(NamedTuple):
    """A CUDA graph, and the tensors that it reads and writes on each replay."""

    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor]
    static_output: Tensor


class CudaGraphCache:
    """Holds one CUDA graph per batch shape.

    A replay is bitwise identical to an eager run, including its random draws. The captured function
    may modify tensors in place, but must have no other side effect.
    """

    def __init__(self, device: str) -> None:
        # Free an earlier trial's graphs now: freeing them during a capture is an error.
        gc.collect()
        self._scalar = torch.zeros((), device=device)
        self._call_counts: Counter[BatchShapes] = Counter()
        self.captured_graphs: dict[BatchShapes, CapturedGraph] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def run_function(
        self, function: GraphFunction, batch: Sequence[Tensor], scalar: float
    ) -> Tensor:
        """Return `function(batch, scalar)`. The next call may overwrite the returned tensor."""
        self._scalar.fill_(scalar)
        shapes = tuple(tensor.shape for tensor in batch)
        self._call_counts[shapes] += 1
        if self._call_counts[shapes] == EAGER_RUN_COUNT + 1 and self._can_capture():
            self.captured_graphs[shapes] = self._capture_graph(function, batch)
        if not (captured := self.captured_graphs.get(shapes)):
            return function(batch, self._scalar)
        for static_input, tensor in zip(captured.static_inputs, batch, strict=True):
            static_input.copy_(tensor, non_blocking=True)
        captured.graph.replay()
        return captured.static_output

    def _capture_graph(self, function: GraphFunction, batch: Sequence[Tensor]) -> CapturedGraph:
        graph = torch.cuda.CUDAGraph()
        static_inputs = [torch.empty_like(tensor, device=self._scalar.device) for tensor in batch]
        # Graphs that are replayed concurrently must not share a cuBLAS workspace.
        torch._C._cuda_clearCublasWorkspaces()
        # The data loader's and NCCL's threads may use the GPU during the capture.
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            result = function(static_inputs, self._scalar)
        torch._C._cuda_clearCublasWorkspaces()
        return CapturedGraph(graph, static_inputs, result)

    def _can_capture(self) -> bool:
        """Return whether another graph fits.

        Graphs never release their memory, so evaluations and new shapes need as much again.
        """
        torch.cuda.empty_cache()
        free_bytes, _ = torch.cuda.mem_get_info()
        return (
            len(self.captured_graphs) < MAX_GRAPHS and free_bytes > 2 * torch.cuda.memory_reserved()
        )
