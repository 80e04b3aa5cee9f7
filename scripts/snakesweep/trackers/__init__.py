"""Experiment trackers: export to W&B and Comet, and TensorBoard runs and their server."""
