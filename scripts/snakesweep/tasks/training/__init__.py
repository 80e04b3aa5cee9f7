"""The training loop shared by all built-in tasks. A task supplies a `Workload` and a recipe."""
