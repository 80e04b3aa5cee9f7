import json
import os
import sys

import helper

with open(os.environ["SNAKESWEEP_METRICS"], "a") as metrics:
    print(json.dumps({"loss": helper.compute_loss(float(sys.argv[1]), 4)}), file=metrics)
