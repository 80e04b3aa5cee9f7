"""The code behind the Snakefile and its rules, which hold no logic themselves.

`controller` runs in the `snakemake` process that the user started, `rule_inputs` also where a job
parses the workflow again, and `entry_points` in the shell command of each rule.
"""
