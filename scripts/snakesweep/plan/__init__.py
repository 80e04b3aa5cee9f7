"""grid.yaml to trials to jobs. Quick to import: no torch, NumPy or matplotlib."""
