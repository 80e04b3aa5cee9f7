rule train:
    """Run one config, or one partition of a split grid. A failed trial does not fail the job."""
    input:
        plan=paths.PLAN_FILE,
        prepared=rule_inputs.get_prerequisites,
    output:
        touch(paths.TRAIN_FLAG),
    log:
        paths.JOB_LOG,
    conda:
        rule_inputs.get_conda_environment
    threads: rule_inputs.get_threads
    resources:
        **(controller.get_resources() if controller else rule_inputs.get_resources([])),
    params:
        command=ENTRY_POINT_COMMAND,
        step=Step.TRAIN,
        label=rule_inputs.get_label,
    message:
        "train {wildcards.experiment}: {params.label}"
    shell:
        "exec {params.command} {params.step} {input.plan:q} {wildcards.job:q} 2>{log:q}"


# These two need a machine to themselves. Locally they take every core, and on Slurm --exclusive.
use rule train as benchmark with:
    output:
        touch(paths.BENCHMARK_FLAG),
    threads: adapter.core_count
    message:
        "benchmark {wildcards.experiment}: {params.label}"


use rule train as comm_test with:
    output:
        touch(paths.COMM_TEST_FLAG),
    threads: adapter.core_count
    message:
        "comm_test {wildcards.experiment}: {params.label}"
