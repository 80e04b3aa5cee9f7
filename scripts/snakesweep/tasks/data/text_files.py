"""Reads text files of any size, plain or compressed."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from snakesweep.exceptions import DataError

OPENERS_BY_SUFFIX: dict[str, Callable[..., IO[str]]] = {
    ".bz2": bz2.open,
    ".gz": gzip.open,
    ".xz": lzma.open,
}
BLOCK_CHARACTER_COUNT = 8_000_000


def read_line_blocks(path: Path, newline: str | None = None) -> Iterator[list[str]]:
    """Yield the lines of `path` in blocks of about `BLOCK_CHARACTER_COUNT` characters."""
    opener = OPENERS_BY_SUFFIX.get(path.suffix, open)
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline=newline) as file:
            while lines := file.readlines(BLOCK_CHARACTER_COUNT):
                yield lines
    except EOFError:
        raise DataError(f"{path} is truncated.") from None
    except (OSError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        raise DataError(f"cannot read {path} as UTF-8 text: {error}") from None
