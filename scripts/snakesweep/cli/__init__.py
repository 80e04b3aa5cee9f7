"""The `snakesweep` command.

Each subcommand is a function whose signature declares its options and whose docstring is its help
text. `app` imports all of them, so these modules import the rest of the package lazily.
"""
