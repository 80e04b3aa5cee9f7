"""The runner of benchmarks/check_device.py isolates its checks and enforces their timeouts."""

import subprocess
import sys
import textwrap

from helpers.project import REPOSITORY

SCRIPT = """
    import sys, time
    from pathlib import Path
    from check_runner import CheckRunner

    def run_check(name, directory):
        print(f"output of {name}")
        assert name != "fails"
        if name == "hangs":
            time.sleep(600)

    runner = CheckRunner(run_check, Path(sys.argv[1]), deadline=time.monotonic() + 600)
    runner.run_checks(["hangs", "fails", "passes"], concurrency=2, timeout_s=3)
    runner.deadline = time.monotonic()
    runner.run_checks(["late"], concurrency=1, timeout_s=3)
"""


def test_check_runner_with_failure_and_timeout_reports_every_check(tmp_path):
    command = [sys.executable, "-c", textwrap.dedent(SCRIPT), tmp_path]
    output = subprocess.check_output(command, cwd=REPOSITORY / "benchmarks", text=True, timeout=60)
    results = [line.split(" (")[0] for line in output.splitlines() if not line.startswith(" ")]
    assert results == ["FAIL fails", "PASS passes", "TIMEOUT hangs", "TIMEOUT late"]
    _, timeout_output = output.split("TIMEOUT hangs")
    assert "output of hangs" in timeout_output
    assert "in run_check" in timeout_output
