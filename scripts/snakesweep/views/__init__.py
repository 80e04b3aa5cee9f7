"""Formats results as TSV logs, plots, the HTML report and terminal text."""
