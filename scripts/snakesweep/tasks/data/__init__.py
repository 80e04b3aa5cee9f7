"""Datasets of the built-in tasks: discovery, download, and one-time conversion to arrays."""
