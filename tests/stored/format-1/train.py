import os
import random


def train(config, trial):
    done, total = trial.load() or (0, 0.0)
    for step in range(done + 1, 5):
        if config.x == "fragile" and step == 3 and not os.path.exists("mended"):
            os._exit(3)
        total += random.random()
        trial.log(step, loss=float("nan") if config.x is None else total, note="=é\t")
        trial.save((step, total))
    return {"counts": [1, 2], "is_good": True}
