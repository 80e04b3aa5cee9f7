"""A damaged code snapshot is named, kept and rewritten."""

import pytest

DAMAGED_CONTENTS = [b"", b'{"version": "code-', b"\0" * 64, b"\xff{", b"{}", b"[]"]


def damage_snapshot(project, content):
    """Run one trial, and overwrite its snapshot. Return the path and the original content."""
    project.write_experiment("grid: {x: 1}")
    project.run_in_process()
    project.pop_calls()
    [path] = project.root.glob("results/e/code/*")
    original = path.read_bytes()
    path.write_bytes(content)
    return path, original


@pytest.mark.parametrize("content", DAMAGED_CONTENTS)
def test_current_snapshot_when_damaged_is_named_kept_and_rewritten(project, content):
    path, original = damage_snapshot(project, content)
    project.write_experiment("grid: {x: [1, 2]}")
    assert f"{path.name} is damaged. The next job rewrites it" in project.format_preview()
    assert path.read_bytes() == content
    assert project.run_in_process().status_counts["done"] == 2
    assert project.pop_calls() == ["[('x', 2)]"]
    assert path.read_bytes() == original
    assert [copy.read_bytes() for copy in path.parent.glob("*.damaged-*")] == [content]
    assert "is damaged" not in project.format_preview()


def test_earlier_snapshot_when_damaged_is_named_and_planning_succeeds(project):
    path, _ = damage_snapshot(project, b"")
    project.write_file("train.py", "def train(config): return {}")
    preview = project.format_preview()
    assert "1 finished trial" in preview
    assert f"{path.name} is damaged. It is of earlier code" in preview
