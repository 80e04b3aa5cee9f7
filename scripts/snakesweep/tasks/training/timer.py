"""Attributes all of a run's time to phases, so that their durations sum to the wall time."""

import time
from collections import deque
from typing import Literal, get_args

import torch

Phase = Literal["startup", "data", "compute", "communication", "evaluation", "checkpoint"]
# Far more events than a GPU can lag behind, so consuming the oldest never blocks.
MAX_PENDING_EVENTS = 4096


class PhaseTimer:
    """Times phases on the host. Startup begins at `start_time`, a `time.perf_counter` value."""

    def __init__(self, start_time: float) -> None:
        self.durations_s: dict[Phase, float] = dict.fromkeys(get_args(Phase), 0.0)
        self.phase: Phase = "startup"
        self._phase_start_time = start_time

    def switch_phase(self, phase: Phase) -> None:
        now = time.perf_counter()
        self.durations_s[self.phase] += now - self._phase_start_time
        self.phase, self._phase_start_time = phase, now

    def read_durations_s(self) -> dict[Phase, float]:
        self.switch_phase(self.phase)
        return dict(self.durations_s)


class GpuPhaseTimer(PhaseTimer):
    """Times phases with CUDA events, because the host runs far ahead of the GPU.

    It never stalls the GPU, and `data` counts only the time for which the GPU was idle.
    """

    def __init__(self, start_time: float) -> None:
        super().__init__(start_time)
        self._events: deque[tuple[torch.Event, Phase]] = deque()
        torch.cuda.synchronize()
        super().switch_phase("startup")
        self.switch_phase("startup")

    def switch_phase(self, phase: Phase) -> None:
        event = torch.Event("cuda", enable_timing=True)
        event.record()
        self._events.append((event, phase))
        self.phase = phase
        self._consume_events(keep_count=MAX_PENDING_EVENTS)

    def read_durations_s(self) -> dict[Phase, float]:
        self.switch_phase(self.phase)
        self._consume_events(keep_count=1)
        return dict(self.durations_s)

    def _consume_events(self, keep_count: int) -> None:
        while len(self._events) > keep_count:
            (start, phase), (end, _) = self._events.popleft(), self._events[0]
            end.synchronize()
            self.durations_s[phase] += start.elapsed_time(end) / 1000
