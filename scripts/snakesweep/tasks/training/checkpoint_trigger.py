"""Lets ranks agree on a step at which to checkpoint in the middle of an epoch."""

import time
from collections.abc import Callable

import torch

from snakesweep.distributed.process_group import ProcessGroup

CHECKPOINT_INTERVAL_S = 600  # bounds the work lost in a node failure
SYNC_INTERVAL_S = 0.5  # each vote blocks on the GPU, so votes must be infrequent


class CheckpointTrigger:
    """Requests a checkpoint after `CHECKPOINT_INTERVAL_S`, or when any rank must stop."""

    def __init__(self, group: ProcessGroup, device: str, is_stopping: Callable[[], bool]) -> None:
        self.group, self.device, self.is_stopping = group, device, is_stopping
        self._sync_interval_steps = self._steps_until_sync = 1
        self._last_sync_time = self._last_checkpoint_time = time.monotonic()

    def record_checkpoint(self) -> None:
        self._last_checkpoint_time = time.monotonic()

    def is_sync_due(self) -> bool:
        """Count one step, and return whether to call `should_checkpoint`. All ranks agree."""
        self._steps_until_sync -= 1
        return not self._steps_until_sync

    def should_checkpoint(self) -> bool:
        """Return whether any rank needs a checkpoint. This is a collective call.

        It also adapts the number of steps between calls to take about `SYNC_INTERVAL_S`.
        """
        now = time.monotonic()
        is_due = self.is_stopping() or now - self._last_checkpoint_time > CHECKPOINT_INTERVAL_S
        votes = torch.tensor([is_due, now - self._last_sync_time], device=self.device)
        self.group.all_reduce(votes)
        vote_count, total_elapsed_s = votes.tolist()
        target_steps = int(
            self._sync_interval_steps * SYNC_INTERVAL_S * self.group.size / total_elapsed_s
        )
        self._sync_interval_steps = self._steps_until_sync = min(
            max(1, target_steps), 2 * self._sync_interval_steps
        )
        self._last_sync_time = now
        return bool(vote_count)
