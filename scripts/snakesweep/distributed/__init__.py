"""Devices, and process groups for collectives among the ranks of a trial."""
