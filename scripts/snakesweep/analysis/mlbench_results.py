"""MLBench's published times to the official targets, from its raw result archives (2020-2021).

Each is one run on Google Cloud n1-standard-4 nodes at about 7.5 Gbit/s, with one rank a node.
"""

from typing import NamedTuple


class MLBenchRun(NamedTuple):
    """The measurements of one published run."""

    time_s: float
    compute_s: float | None
    communication_s: float | None
    epochs: float


class MLBenchReference(NamedTuple):
    """The published runs of one recipe."""

    hardware: str
    runs_by_rank_count: dict[int, MLBenchRun]


def _build_reference(
    hardware: str, *runs: tuple[float, float | None, float | None, float]
) -> MLBenchReference:
    """Build a reference from the fields of its runs on 1, 2, 4 ... ranks."""
    runs_by_rank_count = {2**exponent: MLBenchRun(*run) for exponent, run in enumerate(runs)}
    return MLBenchReference(hardware, runs_by_rank_count)


# By task, and by deviation from the official recipe.
MLBENCH_REFERENCES: dict[tuple[str, str | None], MLBenchReference] = {
    ("resnet20", None): _build_reference(
        "T4",
        (171, 94, 21, 13),
        (107, 53, 45, 12),
        (62, 26, 31, 13),
        (34, 15, 17, 13),
        (30, 10, 19, 18),
    ),
    ("resnet20", "algorithm=ddp"): _build_reference(
        "T4",
        (183, None, None, 11),
        (88, None, None, 10),
        (74, None, None, 15),
        (56, None, None, 23),
        (49, None, None, 31),
    ),
    ("logreg", None): _build_reference(
        "4 vCPUs",
        (90, 68, 19, 17),
        (40, 23, 16, 12),
        (34, 14, 19, 13),
        (42, 8, 34, 15),
        (8.4, 2.4, 6.0, 7),
        (8.4, None, None, 4),
    ),
    ("awd_lstm", None): _build_reference(
        "T4",
        (87_401, 78_871, 0, 371),
        (72_645, 28_891, 40_822, 299),
    ),
    ("gnmt", None): _build_reference(
        "T4",
        (65_207, 64_570, 21, 4.3),
        (37_504, 30_701, 6_314, 3.9),
        (28_848, 16_241, 12_107, 4.3),
        (24_819, 7_981, 16_354, 4.3),
        (23_526, 4_184, 18_870, 4.3),
    ),
    ("transformer", None): _build_reference(
        "T4",
        (37_594, 37_253, 38, 3.0),
        (25_575, 20_683, 4_588, 3.3),
        (16_103, 8_593, 7_250, 3.0),
        (13_312, 4_222, 8_848, 2.9),
        (12_729, 2_021, 10_470, 2.9),
    ),
}
