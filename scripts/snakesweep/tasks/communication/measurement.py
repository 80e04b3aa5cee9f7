"""Times a collective over a range of message sizes, or each directed link between two ranks."""

import socket
import statistics
import time
from collections.abc import Iterator
from itertools import permutations

import torch
from torch import Tensor

from snakesweep.distributed.devices import synchronize_device
from snakesweep.distributed.process_group import BoundCollective, ProcessGroup
from snakesweep.tasks.communication.collectives import CollectiveFactory, CollectiveOperation
from snakesweep.tasks.communication.recipe import CommunicationRecipe, parse_bytes
from snakesweep.values import Config

RankPair = tuple[int, int]  # source rank, destination rank

MAX_HOSTNAME_BYTES = 255
# Defaults for `iterations` in a pairwise test.
BANDWIDTH_ITERATION_COUNT = 9
LATENCY_ITERATION_COUNT = 20
# Other tests default to as many iterations as fit in this time, within this range.
TIME_BUDGET_S = 0.2
ITERATION_COUNT_RANGE = 20, 1000


class CollectiveTimer:
    """Times collectives. All ranks must call each method together."""

    def __init__(self, group: ProcessGroup, device: str) -> None:
        self.group, self.device = group, device

    def measure_mean_s(self, run: BoundCollective, iterations: int) -> float:
        """Return this rank's mean time per call. As in nccl-tests, synchronize only at the end."""
        synchronize_device(self.device)
        self.group.barrier()
        start = time.perf_counter()
        for _ in range(iterations):
            run()
        synchronize_device(self.device)
        return (time.perf_counter() - start) / max(1, iterations)

    def measure_latencies_s(self, run: BoundCollective, iterations: int) -> Tensor:
        """Time each call separately, and return the slowest rank's time for each."""
        return self.all_gather_values(
            [self.measure_mean_s(run, 1) for _ in range(iterations)]
        ).amax(0)

    def run_warmup(self, run: BoundCollective, warmup_count: int, iterations: int | None) -> int:
        """Return the number of iterations to time, which is the same on every rank."""
        slowest_s = self.all_gather_values([self.measure_mean_s(run, warmup_count)]).max().item()
        min_count, max_count = ITERATION_COUNT_RANGE
        budget_count = int(TIME_BUDGET_S / slowest_s) if warmup_count else min_count
        return iterations or min(max(min_count, budget_count), max_count)

    def all_gather_values(self, values: list[float]) -> Tensor:
        local_values = torch.tensor(values, dtype=torch.float64, device=self.device)
        return self.group.gathered(local_values).cpu()


def measure_sizes(
    recipe: CommunicationRecipe, collectives: CollectiveFactory, timer: CollectiveTimer
) -> Iterator[Config]:
    """Yield one measurement per message size, from `min_size` to `max_size`."""
    previous_count = 0
    for size in _iterate_sizes(recipe):
        count = max(1, size // collectives.dtype.itemsize)
        operation: CollectiveOperation = getattr(collectives, recipe.collective)(count)
        # Small sizes round up to one element per rank, which would repeat a measurement.
        if operation.element_count > previous_count:
            yield _measure_operation(recipe, operation, timer)
        previous_count = operation.element_count


def _iterate_sizes(recipe: CommunicationRecipe) -> Iterator[int]:
    size, max_size = parse_bytes(recipe.min_size), parse_bytes(recipe.max_size)
    while size < max_size:
        yield size
        size *= recipe.size_factor
    yield max_size


def _measure_operation(
    recipe: CommunicationRecipe, operation: CollectiveOperation, timer: CollectiveTimer
) -> Config:
    mismatches = operation.count_mismatches()
    iterations = timer.run_warmup(operation.execute, recipe.warmup, recipe.iterations)
    local_values = [timer.measure_mean_s(operation.execute, iterations), mismatches]
    rank_means_s, rank_mismatches = timer.all_gather_values(local_values).T
    latencies_us = timer.measure_latencies_s(operation.execute, iterations) * 1e6
    size, mean_s = operation.element_count * operation.output.itemsize, rank_means_s.mean().item()
    return {
        "bytes": size,
        "elements": operation.element_count,
        "calls": iterations,
        "mean_us": mean_s * 1e6,
        "median_us": latencies_us.quantile(0.5).item(),
        "p99_us": latencies_us.quantile(0.99).item(),
        "algbw_GBps": size / mean_s / 1e9,
        "busbw_GBps": size / mean_s / 1e9 * operation.bus_factor,
        "wrong": int(rank_mismatches.sum()),
    }


def measure_pairs(
    recipe: CommunicationRecipe, collectives: CollectiveFactory, timer: CollectiveTimer
) -> Iterator[Config]:
    """Yield the latency and bandwidth of each ordered pair of ranks."""
    hosts = _gather_hostnames(collectives)
    itemsize = collectives.dtype.itemsize
    count = max(1, parse_bytes(recipe.max_size) // itemsize)
    for links in schedule_rounds(hosts):
        large, small = (
            _create_local_transfer(collectives, links, element_count)
            for element_count in (count, 1)
        )
        local_values = [
            sum(operation.count_mismatches() for operation in (large, small) if operation),
            _measure_median_s(timer, large, recipe.iterations or BANDWIDTH_ITERATION_COUNT),
            _measure_median_s(timer, small, recipe.iterations or LATENCY_ITERATION_COUNT),
        ]
        mismatches, transfer_s, latency_s = timer.all_gather_values(local_values).T.tolist()
        for source, target in links:
            yield {
                "from_rank": source,
                "to_rank": target,
                "from_host": hosts[source],
                "to_host": hosts[target],
                "bytes": count * itemsize,
                "latency_us": max(latency_s[source], latency_s[target]) * 1e6,
                "busbw_GBps": count * itemsize / transfer_s[target] / 1e9,
                "wrong": int(mismatches[source] + mismatches[target]),
            }


def schedule_rounds(hosts: list[str]) -> list[list[RankPair]]:
    """Group all links into rounds. Links in one round share no host, so they do not contend."""
    schedule: list[tuple[list[RankPair], set[str]]] = []
    for link in permutations(range(len(hosts)), 2):
        link_hosts = {hosts[rank] for rank in link}
        for links, busy_hosts in schedule:
            if link_hosts.isdisjoint(busy_hosts):
                links.append(link)
                busy_hosts.update(link_hosts)
                break
        else:
            schedule.append(([link], link_hosts))
    return [links for links, _ in schedule]


def _create_local_transfer(
    collectives: CollectiveFactory, links: list[RankPair], count: int
) -> CollectiveOperation | None:
    """Return this rank's side of its link in `links`, or None if it is idle in this round."""
    for source, target in links:
        if collectives.rank == source:
            return collectives.create_transfer(1, target, count, target)
        if collectives.rank == target:
            return collectives.create_transfer(count, source, 1, source)
    return None


def _measure_median_s(
    timer: CollectiveTimer, operation: CollectiveOperation | None, iterations: int
) -> float:
    # An idle rank still joins the barriers.
    run = operation.execute if operation else lambda: None
    return statistics.median(timer.measure_mean_s(run, 1) for _ in range(iterations))


def _gather_hostnames(collectives: CollectiveFactory) -> list[str]:
    name = socket.gethostname().encode().ljust(MAX_HOSTNAME_BYTES)
    local_values = torch.tensor(list(name), dtype=torch.uint8, device=collectives.device)
    return [
        bytes(row).decode().strip() for row in collectives.group.gathered(local_values).tolist()
    ]
