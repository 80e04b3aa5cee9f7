"""Immutable descriptions of experiments, trials and jobs, and the record of a trial."""
