from snakesweep.exceptions import exit_on_error
from snakesweep.workflow import paths, rule_inputs
from snakesweep.workflow.snakemake_patches.workflow_adapter import WorkflowAdapter
from snakesweep.workflow.steps import ENTRY_POINT_COMMAND, Step

# A job on a compute node parses the workflow again. It gets no controller, because it must not
# read config/grid.yaml, which may have changed while the job was queued.
controller = None
with exit_on_error():
    adapter = WorkflowAdapter(workflow)
    if adapter.is_main_process:
        from snakesweep.workflow.controller import Controller

        controller = Controller(adapter, config)
    else:
        from snakesweep.workflow.snakemake_patches.jobstep import preserve_slurm_conf

        rule_inputs.mark_as_submitted()
        preserve_slurm_conf()


wildcard_constraints:
    run="[^/]+",
    experiment="[^/]+",
    job="[^/]+",
    dataset="[^/]+",


def list_report_figures():
    """Mark the plots for `snakemake --report`. Results determine them, so they are not outputs."""
    figures = []
    for name, path in controller.get_plot_directories().items():
        figures.append(report(path, patterns=["{figure}.png"], category=name, subcategory="Plots"))
    return figures
