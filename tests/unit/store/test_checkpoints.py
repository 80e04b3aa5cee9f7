"""Checkpoint files of distributed trials."""

import pytest

from snakesweep.store.checkpoints import CheckpointStore


@pytest.mark.parametrize(
    ("saved", "expected_index"),
    [("", 0), ("1.0", 0), ("1.0 1.1", 1), ("1.0 2.0", 2), ("4.0 5.0 4.1", 4), ("4.0 4.1 5.1", 4)],
)
def test_prepare_resume_keeps_only_latest_complete_checkpoint(tmp_path, saved, expected_index):
    checkpoints = CheckpointStore(tmp_path)
    checkpoints.prepare_resume(rank_count=2)
    for name in saved.split():
        checkpoints.get_rank_path(*map(int, name.split("."))).touch()
    assert checkpoints.prepare_resume(rank_count=2) == expected_index
    assert {int(file.name[0]) for file in checkpoints.list_files()} <= {expected_index}
