"""MLBench task 3a: language modeling."""
