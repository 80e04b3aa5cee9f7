import json
import os
import sys

with open(os.environ["SNAKESWEEP_METRICS"], "a") as metrics:
    for step in (1, 2):
        print(json.dumps({"step": step, "loss": float(sys.argv[1]) / step}), file=metrics)
