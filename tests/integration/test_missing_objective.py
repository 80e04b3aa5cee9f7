"""A trial without its objective fails, and its result is kept for a corrected objective."""

from snakesweep.worker.circuit_breaker import CIRCUIT_OPEN_MESSAGE, FAILURE_THRESHOLD

TRIAL_COUNT = 40


def write_sweep(project, metric):
    project.write_experiment(
        f"grid: {{x: {{range: [0, {TRIAL_COUNT}, 1]}}}}\nsplit: {{workers: 1}}\n"
        f"objective: {{metric: {metric}, mode: max}}"
    )


def test_sweep_with_misspelled_objective_stops_early_and_keeps_results(project):
    write_sweep(project, "scor")
    for run_count in (1, 2):
        output = project.run_snakesweep("worker", "e", expected_exit_code=1)
        assert CIRCUIT_OPEN_MESSAGE in output
        assert "did not report its objective 'scor'. It reported score." in output
        failed_count = run_count * FAILURE_THRESHOLD
        counts = project.read_table().status.value_counts().to_dict()
        assert counts == {"failed": failed_count, "pending": TRIAL_COUNT - failed_count}

    write_sweep(project, "score")
    project.run_in_process()
    assert set(project.read_table().status) == {"done"}
    assert project.read_table().error.isna().all()
    assert len(project.pop_calls()) == TRIAL_COUNT


def test_snakemake_with_stored_trial_without_objective_fails_without_rerun(project):
    project.write_experiment("objective: {metric: scor, mode: max}")
    project.run_in_process()
    output = project.run_snakemake("results/e/log.tsv", expected_exit_code=1)
    assert "1 trial failed: it did not report its objective" in output
    assert len(project.pop_calls()) == 1
