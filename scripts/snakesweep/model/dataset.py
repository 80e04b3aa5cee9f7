"""The description of a dataset. Every job imports this module, so it imports no reader."""

from dataclasses import dataclass, field
from pathlib import Path

PREPARED_FORMAT_VERSION = 2  # raise it when prepared files change, so that old ones are not read


@dataclass(frozen=True)
class Dataset:
    """A named dataset, or the user's files."""

    format: str
    name: str  # or a digest of the files' content
    files: dict[str, list[str]] = field(default_factory=dict)  # by split
    vocabulary: int | None = None
    official: str | None = None  # the name of the official dataset that the files match

    @property
    def key(self) -> str:
        return f"{self.name}-{self.vocabulary}" if self.vocabulary else self.name

    def get_prepared_directory(self, data_directory: str) -> Path:
        return Path(data_directory, "prepared", f"{self.key}.v{PREPARED_FORMAT_VERSION}")

    def get_source_directory(self, data_directory: str) -> Path:
        """Return the directory of the files that the dataset is prepared from."""
        if self.files:
            return Path(self.files["train"][0]).parent
        return Path(data_directory, "downloads")
