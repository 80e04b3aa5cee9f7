"""Identifies the version of the code that a trial runs."""
