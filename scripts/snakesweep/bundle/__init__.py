"""The Snakefile, rules, profiles and examples: symlinks in a checkout, and copies in a wheel."""

from pathlib import Path

DIRECTORY = Path(__file__).parent
SNAKEFILE = str(DIRECTORY / "Snakefile")
