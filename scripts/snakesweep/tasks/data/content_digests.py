"""Content digests of datasets, cached by file metadata because datasets can be very large."""

import hashlib
import os
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from snakesweep.filesystem import SCRATCH_DIRECTORY, atomic_write
from snakesweep.values import hash_text, to_canonical_json

IMAGE_SUFFIXES = (".jpeg", ".jpg", ".png", ".bmp", ".webp", ".ppm", ".tif", ".tiff")
THREAD_COUNT = 16  # concurrent requests hide the latency of a network file system
PROGRESS_MESSAGE_THRESHOLD_BYTES = 2**31


def compute_content_digest(path: Path) -> str:
    """Return the digest of a file, or of the names and contents of a directory's images."""
    is_directory = path.is_dir()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        signatures = list(
            pool.map(_read_stat_signature, list_class_directories(path) if is_directory else [path])
        )
        cache_path = (
            SCRATCH_DIRECTORY
            / "digests"
            / hash_text(to_canonical_json([str(path.resolve()), signatures]), length=32)
        )
        if not cache_path.is_file():
            size_bytes = sum(size for size, _ in signatures)
            if size_bytes > PROGRESS_MESSAGE_THRESHOLD_BYTES:
                print(
                    f"Reading {path} ({size_bytes / 1e9:,.0f} GB) to identify it.", file=sys.stderr
                )
            digest = (
                _hash_lines(pool.map(_compute_class_digest, list_class_directories(path)))
                if is_directory
                else compute_checksum(path)
            )
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(cache_path, sync=True) as file:
                file.write(digest.encode())
    return cache_path.read_text()


def compute_checksum(path: Path, algorithm: str = "sha256") -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def list_class_directories(directory: Path) -> list[Path]:
    entries = (entry for entry in os.scandir(directory) if not entry.name.startswith("."))
    return sorted(Path(entry) for entry in entries if entry.is_dir())


def list_images(directory: Path) -> list[str]:
    """Return the images at any depth, skipping hidden files such as operating system metadata."""
    paths = []
    for parent, subdirectories, names in os.walk(directory, onerror=_raise_error, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        visible_names = (name for name in names if not name.startswith("."))
        paths += [
            f"{parent}/{name}" for name in visible_names if name.lower().endswith(IMAGE_SUFFIXES)
        ]
    return sorted(paths)


def get_dataset_relative_path(file: str, class_directory: Path) -> str:
    """Return `file` as SPLIT/CLASS/... by slicing: pathlib takes a minute for ImageNet."""
    return file[len(str(class_directory.parent)) - len(class_directory.parent.name) :]


def _read_stat_signature(path: Path) -> tuple[int, str]:
    """Return the size of a file or class directory, and a hash that changes when it is modified."""
    stats = {file: os.stat(file) for file in (list_images(path) if path.is_dir() else [str(path)])}
    lines = (
        f"{file} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        for file, stat in stats.items()
    )
    return sum(stat.st_size for stat in stats.values()), _hash_lines(lines)


def _compute_class_digest(class_directory: Path) -> str:
    lines = []
    for name in list_images(class_directory):
        # Unbuffered, since allocating a buffer costs more than reading one image.
        with open(name, "rb", buffering=0) as file:
            digest = hashlib.sha256(file.read()).hexdigest()
        lines.append(f"{get_dataset_relative_path(name, class_directory)} {digest}")
    return _hash_lines(lines)


def _hash_lines(lines: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()


def _raise_error(error: OSError) -> None:
    raise error
