"""Put on PYTHONPATH, for the Python processes that a training function starts."""
