"""Reads the experiment directories of Malet 0.2, for `snakesweep import`."""
