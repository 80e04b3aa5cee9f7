"""Built-in tasks. Like a user's function, each receives only `config` and `trial`."""
