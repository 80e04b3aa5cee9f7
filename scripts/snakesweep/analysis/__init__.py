"""Read-only computations on records: pending work, rankings, failures and costs."""
