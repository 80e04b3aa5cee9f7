rule prepare_data:
    """Download and convert a dataset locally, since compute nodes often have no internet access."""
    output:
        touch(paths.DATA_FLAG),
    log:
        paths.DATA_LOG,
    localrule: True
    conda:
        rule_inputs.get_conda_environment
    params:
        command=ENTRY_POINT_COMMAND,
        step=Step.PREPARE_DATA,
        plan=controller.get_plan_file_for_dataset,
    message:
        "prepare_data {wildcards.dataset}"
    shell:
        "{params.command} {params.step} {params.plan:q} {wildcards.dataset:q} >{log:q} 2>&1"
