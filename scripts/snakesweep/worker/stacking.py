"""Groups trials that can train as one stack, because they differ only in fields such as `lr`.

`TrialExecutor.run_stack` runs a stack.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from snakesweep.analysis.code_changes import find_incompatible_files
from snakesweep.model.experiment import Experiment, TrialSpec
from snakesweep.model.record import Record, TrialStatus
from snakesweep.tasks.registry import can_stack
from snakesweep.values import to_canonical_json

MAX_STACKED_ATTEMPTS = 10


def group_into_stacks(
    experiment: Experiment, trials: Sequence[TrialSpec], has_gpu: bool
) -> dict[str, list[TrialSpec]]:
    """Return the stack of each trial that has one, by trial id.

    Groups are split until every worker can have a stack.
    """
    stacking = experiment.stacking
    # After a code change, trials run alone, where the executor reports the change.
    if not stacking or find_incompatible_files(experiment):
        return {}
    groups = defaultdict(list)
    for trial in trials:
        if can_stack(experiment, trial.config, has_gpu):
            shared_values = {
                name: value for name, value in trial.config.items() if name not in stacking.fields
            }
            groups[to_canonical_json(shared_values), trial.dataset].append(trial)
    stacks: dict[str, list[TrialSpec]] = {}
    for group in groups.values():
        workers_per_group = math.ceil((experiment.worker_count or 1) / len(groups))
        stack_count = max(workers_per_group, math.ceil(len(group) / stacking.max_size))
        for index in range(stack_count):
            stack = group[index::stack_count]
            if len(stack) > 1:
                stacks.update((trial.id, stack) for trial in stack)
    return stacks


def can_join_stack(previous_record: Record | None) -> bool:
    """Return False for a trial that failed or was often interrupted: it needs the retry policy."""
    return not previous_record or (
        previous_record.status != TrialStatus.FAILED
        and previous_record.attempt_count < MAX_STACKED_ATTEMPTS
    )
