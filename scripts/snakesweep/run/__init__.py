"""Import paths that stored checkpoints refer to."""
