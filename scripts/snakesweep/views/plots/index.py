"""The index of the files in `plots/` that the workflow wrote. Other files belong to the user."""

import json
from pathlib import Path

from snakesweep.filesystem import atomic_write

PLOT_INDEX_FILE = ".figures.json"


def list_indexed_files(directory: Path) -> list[Path]:
    """List the files that the index in `directory` names, or none if there is no index."""
    index_path = directory / PLOT_INDEX_FILE
    names = json.loads(index_path.read_bytes()) if index_path.exists() else []
    return [directory / name for name in names]


def replace_plot_index(directory: Path, files: list[Path]) -> None:
    """Index `files`, and delete the outdated figures of the previous index."""
    for stale_file in set(list_indexed_files(directory)) - set(files):
        stale_file.unlink(missing_ok=True)
    names = [file.name for file in files]
    with atomic_write(directory / PLOT_INDEX_FILE, sync=True) as index_file:
        index_file.write(json.dumps(names).encode())
