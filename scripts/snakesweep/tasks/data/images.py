"""Indexes the location of each image. Images are not copied, and archives are not extracted."""

import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat

from snakesweep.exceptions import DataError
from snakesweep.tasks.data.array_store import ArrayStoreWriter
from snakesweep.tasks.data.content_digests import (
    get_dataset_relative_path,
    list_class_directories,
    list_images,
)
from snakesweep.tasks.data.discovery import SplitFiles


class ImageEntry(NamedTuple):
    """The class of an image, and its byte range in a file."""

    label: str
    file: str  # relative to the dataset's directory
    offset: int
    size_bytes: int


def convert_files(files: SplitFiles, writer: ArrayStoreWriter) -> None:
    """Write the label, file and byte range of each image, from class directories or archives."""
    [train], (validation, *devkit) = files["train"], files["val"]
    if train.is_dir():
        splits = {
            "train": _scan_class_directories(train),
            "val": _scan_class_directories(validation),
        }
    else:
        splits = {
            "train": _scan_class_archives(train),
            "val": _scan_flat_archive(validation, *devkit),
        }
    class_indices: dict[str, int] = {}
    for split, entries in splits.items():
        path = files[split][0]
        try:
            images = sorted(entries)
        except (tarfile.TarError, EOFError) as error:
            names = " or ".join(map(str, files[split]))
            raise DataError(f"{names} is truncated or is not an archive: {error}") from None
        labels = dict.fromkeys(image.label for image in images)
        class_indices = class_indices or {label: index for index, label in enumerate(labels)}
        if not images or len(class_indices) < 2:
            raise DataError(
                f"{path} needs a directory of images per class, and at least two classes."
            )
        if unknown := labels.keys() - class_indices.keys():
            raise DataError(f"{path} has the class {min(unknown)!r}, which {train} lacks.")
        if missing := class_indices.keys() - labels.keys():
            raise DataError(f"{path} has no image of the class {min(missing)!r}.")
        writer.append_rows(
            split,
            labels=np.array([class_indices[image.label] for image in images]),
            files=np.array([os.fsencode(image.file) for image in images]),
            spans=np.array([(image.offset, image.size_bytes) for image in images]),
        )
    writer.metadata |= {"classes": len(class_indices), "class_names": list(class_indices)}


def _scan_class_directories(split: Path) -> Iterator[ImageEntry]:
    for class_directory in list_class_directories(split):
        for file in list_images(class_directory):
            yield ImageEntry(
                class_directory.name,
                get_dataset_relative_path(file, class_directory),
                0,
                os.path.getsize(file),
            )


def _scan_class_archives(archive: Path) -> Iterator[ImageEntry]:
    """Yield the images of ImageNet's training archive, which holds one archive per class."""
    with tarfile.open(archive, "r:") as outer:
        for entry in filter(tarfile.TarInfo.isfile, outer):
            with tarfile.open(fileobj=outer.extractfile(entry), mode="r:") as inner:
                for image in filter(tarfile.TarInfo.isfile, inner):
                    offset = entry.offset_data + image.offset_data
                    yield ImageEntry(
                        PurePosixPath(entry.name).stem, archive.name, offset, image.size
                    )


def _scan_flat_archive(archive: Path, devkit: Path) -> Iterator[ImageEntry]:
    """Yield ImageNet's validation images. `devkit` lists their class ids in file name order."""
    with tarfile.open(devkit) as devkit_archive:
        readers = {
            PurePosixPath(entry.name).name: devkit_archive.extractfile(entry)
            for entry in devkit_archive
        }
        contents = {name: reader.read() for name, reader in readers.items() if reader}
    synsets = loadmat(io.BytesIO(contents["meta.mat"]), squeeze_me=True)["synsets"]
    names = dict(zip(synsets["ILSVRC2012_ID"], synsets["WNID"], strict=True))
    class_ids = contents["ILSVRC2012_validation_ground_truth.txt"].split()
    with tarfile.open(archive, "r:") as entries:
        images = sorted(filter(tarfile.TarInfo.isfile, entries), key=lambda entry: entry.name)
    if len(images) != len(class_ids):
        raise DataError(f"{archive} has {len(images):,} images for {len(class_ids):,} labels.")
    for image, class_id in zip(images, class_ids, strict=True):
        yield ImageEntry(names[int(class_id)], archive.name, image.offset_data, image.size)
