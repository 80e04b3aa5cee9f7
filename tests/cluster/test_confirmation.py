"""`confirm` on Slurm."""

from helpers.confirmation import CONFIRM_BODY, SEED_DEPENDENT_TASK, assert_confirmed
from helpers.project import wait_until
from helpers.slurm import PROFILE, list_job_ids


def test_confirm_with_and_without_controller_runs_new_seeds(checkout):
    checkout.write_file("train.py", SEED_DEPENDENT_TASK)
    space = "search: {method: tpe, trials: 4, space: {x: {int: [1, 4]}}}\ngrid: {seed: 0}"
    extra_keys = CONFIRM_BODY.partition("\n")[2]
    checkout.write_experiment(
        f"{space}\n{extra_keys}\nsplit: {{workers: 2}}\nresources: {{mem: 500M}}"
    )
    checkout.run_snakemake("results/e/log.tsv", *PROFILE)
    assert_confirmed(checkout)
    checkout.run_snakesweep("reset", "e")
    checkout.run_snakesweep("submit", "e", "--workers", "2")
    wait_until(lambda: not list_job_ids())
    assert_confirmed(checkout)
