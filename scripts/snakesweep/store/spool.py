"""Lists that keep their items in a temporary file, so that a long curve needs little memory."""

import os
import pickle
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO, Any, Generic, TypeVar

Item = TypeVar("Item")

CHUNK_LENGTH = 512


class Spool:
    """A temporary file that several lists share. Short lists never cause it to be created."""

    @cached_property
    def _file(self) -> IO[bytes]:
        import tempfile

        file = tempfile.TemporaryFile(prefix="snakesweep-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def write_chunk(self, items: list[Any]) -> int:
        """Append `items` to the file, and return their offset."""
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(pickle.dumps(items))
        return offset

    def read_chunk(self, offset: int) -> list[Any]:
        self._file.seek(offset)
        items: list[Any] = pickle.load(self._file)
        return items


class SpooledList(Generic[Item]):
    """A list that holds at most two chunks of its items in memory. Indices are not negative."""

    def __init__(self, spool: Spool, items: Iterable[Item] = ()) -> None:
        self._spool = spool
        self._chunk_offsets: list[int] = []
        self._tail: list[Item] = []  # the items after the last chunk
        self._cached_offset, self._cached_chunk = -1, self._tail
        self.extend(items)

    def __len__(self) -> int:
        return len(self._chunk_offsets) * CHUNK_LENGTH + len(self._tail)

    def __getitem__(self, index: int) -> Item:
        chunk_index, item_index = divmod(index, CHUNK_LENGTH)
        return self._get_chunk(chunk_index)[item_index]

    def __iter__(self) -> Iterator[Item]:
        for offset in self._chunk_offsets:
            yield from self._spool.read_chunk(offset)
        yield from self._tail

    def append(self, item: Item) -> None:
        if len(self._tail) == CHUNK_LENGTH:
            self._chunk_offsets.append(self._spool.write_chunk(self._tail))
            self._tail = []
        self._tail.append(item)

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def split_off(self, index: int) -> "SpooledList[Item]":
        """Remove the items from `index` on, and return them."""
        removed = SpooledList(self._spool, map(self.__getitem__, range(index, len(self))))
        if removed:
            chunk_index, item_index = divmod(index, CHUNK_LENGTH)
            self._tail = self._get_chunk(chunk_index)[:item_index]
            del self._chunk_offsets[chunk_index:]
        return removed

    def _get_chunk(self, chunk_index: int) -> list[Item]:
        if chunk_index == len(self._chunk_offsets):
            return self._tail
        offset = self._chunk_offsets[chunk_index]
        if offset != self._cached_offset:
            self._cached_offset, self._cached_chunk = offset, self._spool.read_chunk(offset)
        return self._cached_chunk
