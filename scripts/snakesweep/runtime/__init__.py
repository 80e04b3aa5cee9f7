"""The trial process, which runs in the Python environment of the user."""
