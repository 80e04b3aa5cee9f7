from math import sqrt


def compute_loss(x, step):
    return x / sqrt(step)
