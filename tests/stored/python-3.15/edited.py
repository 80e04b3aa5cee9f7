import math


def train(config):
    return {"loss": math.pow(config.x, 0.5)}
