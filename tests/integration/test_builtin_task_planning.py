"""Presets in trial ids, and the imports of built-in tasks."""

import subprocess
import sys

from snakesweep.tasks.registry import TRAINING_TASKS


def test_trial_id_with_preset_omits_preset_defaults(project):
    project.write_experiment(
        """
        fixed: {data: digits}
        grid: [{}, {lr: 0.02}, {size: small}, {size: small, lr: [0.1, 0.02]}]
        """,
        task="task: resnet20",
    )
    assert [(c.get("size"), c.get("lr")) for c in project.list_configs()] == [
        (None, None),
        ("small", None),
        ("small", 0.02),
    ]


def test_defaults_with_preset_field_are_rejected(project):
    project.write_experiment(
        "fixed: {data: digits, size: small}\ndefaults: {lr: 0.02}", "task: resnet20"
    )
    assert "derives the default of 'lr' from other fields" in project.get_planning_error()


def test_task_modules_on_import_load_no_workflow_modules():
    modules = ", ".join(
        builtin.entry_point.partition(":")[0] for builtin in TRAINING_TASKS.values()
    )
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded
    assert {"snakemake", "pydantic", "snakesweep.plan"}.isdisjoint(loaded)
