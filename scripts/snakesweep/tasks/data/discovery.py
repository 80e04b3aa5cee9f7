"""Resolves a config's `data` and `test_data` to a `Dataset`, with the files of each split.

Planning imports this module, so it must not import NumPy.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from snakesweep.exceptions import DataError, find_closest_match
from snakesweep.model.dataset import Dataset
from snakesweep.tasks.data.content_digests import compute_content_digest
from snakesweep.tasks.data.official import OFFICIAL_DATASETS
from snakesweep.tasks.data.text_files import OPENERS_BY_SUFFIX
from snakesweep.values import hash_text, to_canonical_json

SplitFiles = dict[str, list[Path]]  # by split

CIFAR_DIRECTORY = "cifar-10-batches-bin"
VALIDATION_NAMES = ("val", "valid", "validation", "dev")
COMPRESSION_SUFFIX_PATTERN = f"({'|'.join(map(re.escape, OPENERS_BY_SUFFIX))})?"
LANGUAGES = ("en", "de")
TEST_FILE_STEMS = ("test", "newstest2014", "test_2016_flickr")
FORMATS_WITH_TEST_DATA = ("libsvm", "pairs")
# The format of each dataset that comes with scikit-learn.
BUNDLED_DATASETS = {"digits": "cifar", "breast_cancer": "libsvm"}
DATASET_FORMATS = {name: official.format for name, official in OFFICIAL_DATASETS.items()}
DATASET_FORMATS |= BUNDLED_DATASETS


def resolve_existing_path(text: str, names: Iterable[str] = ()) -> Path:
    """Return `text` as an existing path. An error suggests a similar path or one of `names`."""
    path = _parse_path(text)
    if text and path.exists():
        return path
    datasets_clause = f", and no such dataset ({', '.join(names)})" if names else ""
    message = f"there is no file or directory {text!r}{datasets_clause}."
    if match := find_closest_match(text, [*names, *map(str, path.parent.glob("*"))]):
        message += f" Did you mean {match!r}?"
    raise DataError(message)


def find_cifar_files(directory: Path, test_data: str | None) -> SplitFiles:
    if (directory / CIFAR_DIRECTORY).is_dir():
        directory /= CIFAR_DIRECTORY
    return _find_official_files("cifar10", directory, "the unpacked binary version of CIFAR-10")


def find_image_files(directory: Path, test_data: str | None) -> SplitFiles:
    if (directory / OFFICIAL_DATASETS["imagenet"].files["train"][0]).exists():
        return _find_official_files("imagenet", directory, "ImageNet's three archives")
    validation = next(
        (directory / name for name in VALIDATION_NAMES if (directory / name).is_dir()), None
    )
    if not (validation and (directory / "train").is_dir()):
        raise DataError(
            f"{directory} needs train/ and val/, each with a directory for every class."
        )
    return {"train": [directory / "train"], "val": [validation]}


def find_libsvm_files(path: Path, test_data: str | None) -> SplitFiles:
    files = {"train": path}
    if test_data is not None:
        files["test"] = resolve_existing_path(test_data)
    for file in files.values():
        if file.is_dir():
            example = min(file.iterdir(), default=file / "FILE")
            raise DataError(f"{file} is a directory. Name a LIBSVM file, such as {example}.")
    return {split: [file] for split, file in files.items()}


def find_text_files(directory: Path, test_data: str | None) -> SplitFiles:
    files = {}
    for split, names in {"train": ["train"], "val": VALIDATION_NAMES, "test": ["test"]}.items():
        pattern = re.compile(
            rf"(.+\.)?({'|'.join(names)})(\.txt|\.tokens)?{COMPRESSION_SUFFIX_PATTERN}"
        )
        matches = [path for path in _list_files(directory) if pattern.fullmatch(path.name)]
        if len(matches) > 1:
            raise DataError(f"{matches[0]} and {matches[1].name} could both be the {split} text.")
        if matches:
            files[split] = matches
        elif split != "test":
            raise DataError(
                f"{directory} has no {split} text. "
                "Expected a directory with train.txt and valid.txt, "
                "or with WikiText-2's wiki.train.tokens and wiki.valid.tokens."
            )
    return files


def find_parallel_files(directory: Path, test_data: str | None) -> SplitFiles:
    stems = {
        "train": ["train"],
        "val": [*VALIDATION_NAMES, "newstest2013"],
        "test": TEST_FILE_STEMS,
    }
    files = {}
    for split, names in stems.items():
        for name in names:
            if language_files := _find_language_files(directory / name):
                files[split] = language_files
                break
    if "train" not in files:
        raise DataError(f"{directory} is not a directory with train.en and train.de.")
    if test_data is not None:
        stem = re.sub(rf"\.(en|de){COMPRESSION_SUFFIX_PATTERN}$", "", test_data)
        if not (language_files := _find_language_files(_parse_path(stem))):
            raise DataError(f"there are no files {stem}.en and {stem}.de.")
        files["test"] = language_files
    return files


# The keys are stored data: a dataset's name, and so each trial id, includes its format.
FILE_FINDERS: dict[str, Callable[[Path, str | None], SplitFiles]] = {
    "cifar": find_cifar_files,
    "images": find_image_files,
    "libsvm": find_libsvm_files,
    "words": find_text_files,
    "pairs": find_parallel_files,
}


def _parse_path(text: str) -> Path:
    if "\0" in text:
        raise DataError(f"a path cannot hold a NUL character, but {text!r} does.")
    return Path(os.path.expanduser(text))


def _find_official_files(name: str, directory: Path, expected: str) -> SplitFiles:
    """Return the files of the official dataset `name`. `expected` describes them in an error."""
    files = {
        split: [directory / file_name for file_name in file_names]
        for split, file_names in OFFICIAL_DATASETS[name].files.items()
    }
    for paths in files.values():
        for path in paths:
            if not path.is_file():
                raise DataError(f"{directory} has no {path.name}. Expected {expected}.")
    return files


def _list_files(directory: Path) -> list[Path]:
    paths = directory.iterdir() if directory.is_dir() else ()
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("."))


def _find_language_files(stem: Path) -> list[Path]:
    """Return the English and German files that start with `stem`, or [] if neither exists."""
    candidates = (
        [Path(f"{stem}.{language}{suffix}") for suffix in ("", *OPENERS_BY_SUFFIX)]
        for language in LANGUAGES
    )
    matches = [path for paths in candidates if (path := next(filter(Path.is_file, paths), None))]
    if len(matches) == 1:
        raise DataError(f"{matches[0]} lacks its other language. Expected {stem}.en and {stem}.de.")
    return matches


def locate_dataset(format: str, data: str, test_data: str | None) -> Dataset:
    """Return the dataset that `data` refers to: an official or bundled name, or a path."""
    names = [name for name in DATASET_FORMATS if DATASET_FORMATS[name] == format]
    if test_data is not None and (data in names or format not in FORMATS_WITH_TEST_DATA):
        raise DataError(f"{data} provides all its splits, so `test_data` does not apply.")
    if data in names:
        return Dataset(format, data, official=data if data in OFFICIAL_DATASETS else None)
    try:
        files = FILE_FINDERS[format](resolve_existing_path(data, names), test_data)
        return identify_dataset(format, files)
    except OSError as error:
        raise DataError(f"cannot read {error.filename}: {error.strerror}") from None


def identify_dataset(format: str, files: Mapping[str, Sequence[Path]]) -> Dataset:
    """Return a dataset that is named after the contents of `files`, regardless of their paths."""
    digests = {
        split: [compute_content_digest(path) for path in paths] for split, paths in files.items()
    }
    ordered_digests = tuple(digest for values in digests.values() for digest in values)
    official_names = (
        name for name, official in OFFICIAL_DATASETS.items() if official.digests == ordered_digests
    )
    return Dataset(
        format,
        name=f"{format}-{hash_text(to_canonical_json(digests))}",
        files={split: list(map(str, paths)) for split, paths in files.items()},
        official=next(official_names, None),
    )
