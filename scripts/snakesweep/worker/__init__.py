"""The worker process: takes trials from a queue, runs attempts and writes their records."""
