"""All use of the private API of Snakemake and of its Slurm plugins.

Each module lists the attributes that it reads or replaces, and `compatibility` checks that list
before any job starts. No other module touches a Snakemake object or a field of its log records.
"""
