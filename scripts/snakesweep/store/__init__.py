"""The only code that knows the files in an experiment's `trials/` directory."""
