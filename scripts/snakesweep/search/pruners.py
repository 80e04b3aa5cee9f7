"""The interface through which a worker asks whether to stop a trial early.

`search/successive_halving.py` implements it, and `worker/rungs.py` records the decisions. Every
worker imports this module, so it must not import `analysis`.
"""

from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Protocol

from snakesweep.model.experiment import TrialSpec

# A trial's score at each rung that it has reached. Lower is better.
RungScores = dict[str, float]


class PruningDecision(Enum):
    """What a trial does after a rung."""

    CONTINUE = auto()
    STOP = auto()


class Pruner(Protocol):
    """Decides at each rung whether a trial continues. It never writes that trial's record."""

    def begin_decision(self, trial: TrialSpec) -> AbstractContextManager[None]:
        """Return the context in which to call `decide` and to store its result.

        The context excludes the other seeds of the trial's config, so that all seeds agree.
        """

    def decide(self, trial: TrialSpec, rung_scores: RungScores, step: float) -> PruningDecision:
        """Return the decision for a trial that has just reached a rung, at `step`."""
