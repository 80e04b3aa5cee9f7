"""Copying data to a local disk."""

from snakesweep.runtime.staging import stage_path


def test_stage_path_recopies_changed_file_and_falls_back_on_error(project, capsys):
    stage, local = stage_path.__wrapped__, project.root / "local"
    project.write_file("data/a.txt", "old")
    first = stage("data", local)
    assert stage("data", local) == first
    project.write_file("data/a.txt", "newer")
    assert (project.root / stage("data", local) / "a.txt").read_text() == "newer"
    assert stage("data", project.write_file("not a directory", "")) == str(project.root / "data")
    assert "reading data in place" in capsys.readouterr().out
