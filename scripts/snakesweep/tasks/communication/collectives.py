"""The buffers, expected output and bus bandwidth factor of each collective."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from snakesweep.distributed.devices import DTYPES
from snakesweep.distributed.process_group import BoundCollective, ProcessGroup

MAX_EXACT_INTEGER = 256  # bf16 holds every integer up to this, so sums are exact in any order
PATTERN_PERIOD = 1021  # a prime, so that a chunk at the wrong offset has different values
UNWRITTEN_SENTINEL = -1


@dataclass(frozen=True)
class CollectiveOperation:
    """One collective at one size, on fresh inputs."""

    execute: BoundCollective
    element_count: int  # as in nccl-tests: of the full buffer, not of one rank's chunk
    bus_factor: float  # from algorithm bandwidth to that of the busiest link
    output: Tensor
    get_expected_output: Callable[[], Tensor]

    def count_mismatches(self) -> int:
        """Execute once and count the incorrect output elements.

        The output is then zeroed, so that repeating an in-place reduction cannot overflow.
        """
        self.execute()
        mismatch_count = int((self.output != self.get_expected_output()).sum())
        self.output.zero_()
        return mismatch_count


class CollectiveFactory:
    """Creates operations on `count` elements. Method names are the values of `collective`."""

    def __init__(self, group: ProcessGroup, dtype: str, device: str) -> None:
        self.group, self.rank, self.world_size = group, group.rank, group.size
        self.dtype, self.device = DTYPES[dtype], device
        generator = torch.Generator().manual_seed(0)
        shape = self.world_size, PATTERN_PERIOD
        self.values = torch.randint(1, MAX_EXACT_INTEGER, shape, generator=generator)
        # Beyond 256 ranks, only some of them add to each element.
        addends = self.values % max(1, MAX_EXACT_INTEGER // self.world_size) + 1
        phases = torch.arange(self.world_size)[:, None] + torch.arange(PATTERN_PERIOD)
        stride = math.ceil(self.world_size / MAX_EXACT_INTEGER)
        self.addends = addends * (phases % stride == 0)

    def all_reduce(self, count: int) -> CollectiveOperation:
        buffer = self._tile_pattern(self.addends[self.rank], count)
        execute = self.group.bind_collective("all_reduce", buffer, buffer)
        expected = partial(self._tile_pattern, self.addends.sum(0), count)
        return CollectiveOperation(execute, count, 2 * self._remote_fraction, buffer, expected)

    def broadcast(self, count: int) -> CollectiveOperation:
        expected = partial(self._tile_pattern, self.values[0], count)
        buffer = self._allocate_output(count) if self.rank else expected()
        execute = self.group.bind_collective("broadcast", buffer, buffer)
        return CollectiveOperation(execute, count, 1, buffer, expected)

    def all_gather(self, count: int) -> CollectiveOperation:
        chunk_size, count = self._divide_count(count)
        output = self._allocate_output(count)
        execute = self.group.bind_collective(
            "all_gather", output, self._tile_pattern(self.values[self.rank], chunk_size)
        )
        return CollectiveOperation(
            execute,
            count,
            self._remote_fraction,
            output,
            partial(self._concatenate_rank_patterns, chunk_size, 0),
        )

    def reduce_scatter(self, count: int) -> CollectiveOperation:
        chunk_size, count = self._divide_count(count)
        output = self._allocate_output(chunk_size)
        execute = self.group.bind_collective(
            "reduce_scatter", output, self._tile_pattern(self.addends[self.rank], count)
        )
        expected = partial(
            self._tile_pattern, self.addends.sum(0), chunk_size, self.rank * chunk_size
        )
        return CollectiveOperation(execute, count, self._remote_fraction, output, expected)

    def all_to_all(self, count: int) -> CollectiveOperation:
        chunk_size, count = self._divide_count(count)
        incoming = self._allocate_output(count)
        execute = self.group.bind_collective(
            "all_to_all", incoming, self._tile_pattern(self.values[self.rank], count)
        )
        expected = partial(self._concatenate_rank_patterns, chunk_size, self.rank * chunk_size)
        return CollectiveOperation(execute, count, self._remote_fraction, incoming, expected)

    def send_recv(self, count: int) -> CollectiveOperation:
        """Send to the next rank in a ring, and receive from the previous one."""
        source, target = (self.rank - 1) % self.world_size, (self.rank + 1) % self.world_size
        return self.create_transfer(count, source, count, target)

    def create_transfer(
        self, receive_count: int, source: int, send_count: int, target: int
    ) -> CollectiveOperation:
        incoming, outgoing = (
            self._allocate_output(receive_count),
            self._tile_pattern(self.values[self.rank], send_count),
        )
        execute = self.group.bind_send_recv(incoming, source, outgoing, target)
        expected = partial(self._tile_pattern, self.values[source], receive_count)
        return CollectiveOperation(execute, receive_count, 1, incoming, expected)

    @property
    def _remote_fraction(self) -> float:
        return (self.world_size - 1) / self.world_size

    def _divide_count(self, count: int) -> tuple[int, int]:
        """Return the elements per rank, at least 1, and the total that results."""
        chunk_size = max(1, count // self.world_size)
        return chunk_size, chunk_size * self.world_size

    def _concatenate_rank_patterns(self, count: int, start: int) -> Tensor:
        return torch.cat([self._tile_pattern(values, count, start) for values in self.values])

    def _tile_pattern(self, pattern: Tensor, count: int, start: int = 0) -> Tensor:
        pattern = pattern.roll(-start).to(self.device, self.dtype)
        return pattern.repeat(count // PATTERN_PERIOD + 1)[:count]

    def _allocate_output(self, count: int) -> Tensor:
        return torch.full([count], UNWRITTEN_SENTINEL, dtype=self.dtype, device=self.device)
