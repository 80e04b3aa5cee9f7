"""What a run on Slurm shows."""

import re

from helpers.slurm import PROFILE
from helpers.terminal import JOB_BLOCK_PATTERN, list_previews, write_experiments


def test_slurm_messages_are_in_the_log_file_only(checkout):
    write_experiments(checkout, "e", "other")
    output = checkout.run_snakemake(*PROFILE, "e")
    assert list_previews(output) == ["e"]
    assert "e: 1 done" in output
    assert not re.search("SLURM|wall time|remote nodes", output)
    assert not JOB_BLOCK_PATTERN.search(output)
    assert "has been submitted" in checkout.read_snakemake_log()
