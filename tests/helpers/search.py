"""A search over a quadratic task."""

SPACE = "{lr: {loguniform: [1e-4, 1]}, m: {uniform: [-1, 1]}, n: {int: [1, 4]}, opt: [a, b]}"
OBJECTIVE = "objective: {metric: loss, mode: min}"
# Only `lr` matters much. It is best at 0.01.
QUADRATIC_TASK = """
    import math, os, time
    def train(config):
        with open("calls.txt", "a") as calls:
            print(sorted(config.items()), file=calls)
        while os.path.exists("block") and len(open("calls.txt").readlines()) > 12:
            time.sleep(0.05)
        return {"loss": (math.log10(config.lr) + 2) ** 2 + 0.01 * config.get("m", 0)}
"""


def write_search(project, method, sample_count, extra_keys="", space=SPACE):
    project.write_file("train.py", QUADRATIC_TASK)
    line = f"search: {{method: {method}, trials: {sample_count}, space: {space}}}"
    project.write_experiment(f"{line}\n{OBJECTIVE}\n{extra_keys}")
