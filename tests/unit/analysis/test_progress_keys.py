"""The keys of `status --json`."""

from snakesweep.analysis.progress import BestConfig, FailureGroup, Progress
from snakesweep.model.record import TrialStatus


def test_progress_to_dict_has_released_keys():
    best = BestConfig({"x": 1}, "loss", 0.5, None, 1, 2)
    progress = Progress(3, {"done": 3}, 4.0, 2.0, 5, 6, best, [FailureGroup("error", 7, "a.log")])
    assert progress.to_dict() == {
        "total": 3,
        "counts": {"done": 3},
        "compute_left_s": 4.0,
        "time_left_s": 2.0,
        "running_other_versions": 5,
        "finished_with_other_code": 6,
        "best": {
            "config": {"x": 1},
            "metric": "loss",
            "mean": 0.5,
            "std": None,
            "n_seeds": 1,
            "n_planned": 2,
        },
        "failures": [{"error": "error", "count": 7, "output_file": "a.log"}],
    }


def test_progress_to_dict_before_first_result_has_nulls_and_plain_status_keys():
    progress = Progress(2, {TrialStatus.PENDING: 2}, None, None, 0, 0, best=None, failures=[])
    data = progress.to_dict()
    assert data == {
        "total": 2,
        "counts": {"pending": 2},
        "compute_left_s": None,
        "time_left_s": None,
        "running_other_versions": 0,
        "finished_with_other_code": 0,
        "best": None,
        "failures": [],
    }
    assert [type(status) for status in data["counts"]] == [str]
