"""A trial that does nothing, so that only the sweep tool is timed."""

from collections.abc import Mapping


def train(config: Mapping[str, int]) -> dict[str, float]:
    return {"loss": float(config["a"] + config["b"])}
