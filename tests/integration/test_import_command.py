"""`snakesweep import` as a subprocess."""

from helpers.malet_logs import make_row, write_log


def test_import_command_reports_result_or_error(project):
    write_log([], [make_row()])
    project.write_file("old/exp_config.yaml", "")
    options = ["--name", "e", "--task", "train.py:train"]
    assert "1 imported" in project.run_snakesweep("import", "old", *options)
    assert "cannot read exp_config.yaml" in project.run_snakesweep(
        "import", ".", *options, expected_exit_code=1
    )
