"""Files that the user adds to a results directory survive every deletion."""

import shutil

import pytest

from snakesweep.analysis.summary import summarize_configs
from snakesweep.trackers.tensorboard_writer import remove_outdated_runs
from snakesweep.views.logdir import update_logdir


def run_grid(project, grid):
    project.write_experiment(f"grid: {grid}")
    results = project.run_in_process()
    update_logdir(results, summarize_configs(results))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("is_removed_at_start", [False, True])
def test_logdir_after_grid_change_keeps_copied_runs_and_added_files(project, is_removed_at_start):
    run_grid(project, "{x: [1, 2, 3, 4]}")
    logdir = project.root / "results/e/tensorboard"
    current, annotated, copied, truncated = sorted(logdir.iterdir())
    copies = [
        shutil.copytree(current, logdir / f"baseline,{current.name}"),
        shutil.copytree(copied, logdir / copied.name.removeprefix("x=3,")),
    ]
    expected_files = list(map(read_files, copies))
    (annotated / "notes.txt").write_text("note")
    [event_file] = truncated.glob("events.*")
    event_file.write_bytes(event_file.read_bytes()[:30])

    if is_removed_at_start:
        project.write_experiment("grid: {x: [1, 5]}")
        remove_outdated_runs(project.load_planner().experiment)
    else:
        run_grid(project, "{x: [1, 5]}")

    assert list(map(read_files, copies)) == expected_files
    assert read_files(annotated) == {"notes.txt": b"note"}
    assert [path.exists() for path in (current, copied, truncated)] == [True, False, False]


def test_clean_with_user_files_in_archive_deletes_only_listed_trials(project):
    run_grid(project, "{x: [1, 2]}")
    archive = project.root / "results/e/set-aside"
    store = project.run_in_process().store
    [archived] = store.archive_trials(store.list_trial_ids()[:1]).absolute().iterdir()
    user_paths = [
        project.write_file(archive / "notes.txt", "note"),
        project.write_file(archive / "figures/loss.txt", "note"),
        project.write_file(archived.with_name("reason.txt"), "note"),
        shutil.copytree(archived, archive / "baseline" / archived.name),
        shutil.copytree(archived, archived.with_name(f"{archived.name}-copy")),
    ]

    assert "Deleted 1 record " in project.run_snakesweep("clean", "--yes")
    assert not archived.exists()
    assert all(path.exists() for path in user_paths)


def test_split_logs_after_fewer_partitions_keep_user_copies(project):
    project.write_experiment("grid: {x: [1, 2]}\nsplit: {partitions: 2}")
    project.run_in_process()
    copy = project.write_file("results/e/log_splits/split_1_backup.tsv", "")
    project.write_experiment("grid: {x: [1, 2]}")
    project.run_in_process()
    assert list(copy.parent.iterdir()) == [copy]
