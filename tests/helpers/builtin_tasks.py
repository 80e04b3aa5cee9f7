"""Runs a built-in task in the test's process, and writes small datasets for it."""

import itertools
import json
import pickle
import random
import tempfile
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image

from snakesweep.model.experiment import TrialSpec
from snakesweep.runtime.protocol import RankContext, TrialRequest
from snakesweep.runtime.trial import Trial
from snakesweep.store.trial_directory import TrialDirectory
from snakesweep.tasks.data.array_store import ArrayStore
from snakesweep.tasks.data.discovery import locate_dataset
from snakesweep.tasks.data.prepare import ensure_dataset_prepared
from snakesweep.tasks.registry import TRAINING_TASKS

TOY_VOCABULARY = 400
DICTIONARY = {
    "dog": "Hund",
    "cat": "Katze",
    "bird": "Vogel",
    "house": "Haus",
    "tree": "Baum",
    "street": "Straße",
    "cheese": "Käse",
    "door": "Tür",
    "red": "rot",
    "old": "alt",
}


def prepare_array_store(format, data, test_data=None):
    dataset = locate_dataset(format, str(data), test_data and str(test_data))
    dataset = replace(dataset, vocabulary=TOY_VOCABULARY if format == "pairs" else None)
    ensure_dataset_prepared(dataset, "resources")
    return ArrayStore(dataset.get_prepared_directory("resources"))


class BuiltinTrial:
    """A trial of a built-in task. Each call of `train` runs one attempt."""

    def __init__(self, task, data, test_data=None, **config):
        builtin = TRAINING_TASKS[task]
        directory = prepare_array_store(builtin.data_format, data, test_data).directory
        self.config = config | {"data": str(directory), "source": str(data)}
        self.function = import_module(builtin.entry_point.partition(":")[0]).train
        self.directory, self.attempt_count = TrialDirectory(Path(tempfile.mkdtemp(dir="."))), 0

    def train(self, pause_at_question=None):
        """Run an attempt, and request a stop at stop check number `pause_at_question`.

        The trainer checks after its first step, at each checkpoint, and periodically.
        """
        self.attempt_count += 1
        request = TrialRequest(
            TrialSpec("t", {}), str(self.directory.path), self.attempt_count, resume_from=0
        )
        stop_checks = itertools.count(1)
        trial = Trial(request, RankContext(), lambda: next(stop_checks) == pause_at_question)
        with closing(trial):
            return json.loads(json.dumps(self.function(self.config, trial)))

    @property
    def curves(self):
        return self.directory.read_metrics(self.attempt_count).curves

    def get_last_value(self, metric):
        return self.curves[metric][-1][1]

    @property
    def checkpoint(self):
        return pickle.loads(self.directory.checkpoints.single_process_path.read_bytes())


def write_toy_translations(train, val=20, test=0):
    """Write a parallel corpus whose sentences translate word for word."""
    rng, directory = random.Random(0), Path("toy")
    directory.mkdir()
    for split, count in {"train": train, "val": val, "test": test}.items():
        english = [rng.sample(list(DICTIONARY), rng.randint(3, 6)) for _ in range(count)]
        german = [map(DICTIONARY.get, words) for words in english]
        for side, lines in {"en": english, "de": german}.items() if count else ():
            (directory / f"{split}.{side}").write_text("".join(f"{' '.join(x)}\n" for x in lines))
    return directory


def write_toy_text(lines):
    rng, directory = random.Random(0), Path("text")
    directory.mkdir()
    for split, count in {"train": lines, "valid": 30}.items():
        words = (rng.sample(list(DICTIONARY), 5) for _ in range(count))
        (directory / f"{split}.txt").write_text("".join(f"{' '.join(line)}\n" for line in words))
    return directory


def write_toy_images(each=3):
    rng, directory = np.random.default_rng(0), Path("photos")
    for split, label, index in itertools.product(("train", "val"), "ab", range(each)):
        (directory / split / label).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(40, 50, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(directory / split / label / f"{index}.JPEG")
    return directory
