"""An experiment whose best config changes when `confirm` adds seeds."""

# x=1 is best with seed 0, but x=2 is best with the other seeds.
SEED_DEPENDENT_TASK = """
    def train(config):
        with open("calls.txt", "a") as calls:
            print(config.x, config.seed, file=calls)
        return {"loss": config.x if config.seed == 0 else 10 + abs(config.x - 2) + config.seed}
"""
CONFIRM_BODY = (
    "grid: {x: [3, 1, 4, 2], seed: 0}\n"
    "objective: {metric: loss, mode: min}\n"
    "confirm: {top: 2, seeds: [1, 2]}"
)


def assert_confirmed(project):
    assert sorted(project.pop_calls()) == ["1 0", "1 1", "1 2", "2 0", "2 1", "2 2", "3 0", "4 0"]
    assert project.read_table("summary")[
        ["x", "n_seeds", "confirmed", "loss_mean"]
    ].values.tolist() == [
        [2, 2, True, 11.5],
        [1, 2, True, 12.5],
        [3, 1, False, 3],
        [4, 1, False, 4],
    ]
