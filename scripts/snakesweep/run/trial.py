"""The import path of `config` in checkpoints of format 1, which pickle stores with the class."""

from snakesweep.runtime.trial import AttributeDict

__all__ = ["AttributeDict"]
