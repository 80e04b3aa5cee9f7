"""Which call of a training function raises `TrialPaused` after a stop request."""

from contextlib import closing

import pytest

from snakesweep import Trial, TrialPaused
from snakesweep.model.experiment import TrialSpec
from snakesweep.runtime.protocol import RankContext, TrialRequest


@pytest.mark.parametrize(
    "calls",
    [
        "load log save log stop save",
        "load save save stop save",
        "load save log stop save log",
        "log load save log log stop save log log",
        "load save log stop save save",
        "load save log stop poll save",
    ],
)
def test_stop_request_pauses_at_last_call(tmp_path, calls):
    stop_requests = []
    request = TrialRequest(TrialSpec("t", {}), str(tmp_path), 1, resume_from=0)
    with closing(Trial(request, RankContext(), lambda: bool(stop_requests))) as trial:
        actions = {
            "load": trial.load,
            "log": lambda: trial.log(1, y=1),
            "save": lambda: trial.save(1),
            "poll": lambda: trial.stopping,
            "stop": lambda: stop_requests.append(True),
        }
        *earlier_calls, last_call = calls.split()
        for call in earlier_calls:
            actions[call]()
        with pytest.raises(TrialPaused):
            actions[last_call]()
    assert (tmp_path / "metrics.1.jsonl").exists() == ("log" in calls)
