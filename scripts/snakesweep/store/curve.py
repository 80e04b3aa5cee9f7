"""One metric's points in bounded memory, and the stored form of a trial's curves."""

import heapq
import json
import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice
from operator import itemgetter
from typing import TextIO, TypeAlias

from snakesweep.store.spool import CHUNK_LENGTH, Spool, SpooledList
from snakesweep.values import Value

CurvePoint: TypeAlias = tuple[float, Value]  # step, value
CurveStreams: TypeAlias = Mapping[str, Iterable[CurvePoint]]  # each can be iterated repeatedly

READ_BLOCK_LENGTH = 1 << 16
SEPARATOR_PATTERN = re.compile(r"[\s,:]*")


class SpooledCurve:
    """The points of one metric, which iterates by step."""

    def __init__(self, spool: Spool, points: Iterable[CurvePoint] = ()) -> None:
        self.latest_step: float | None = None  # of the point that was added last
        self._ascending: SpooledList[CurvePoint] = SpooledList(spool)
        self._max_step = -math.inf
        self._out_of_order: dict[float, Value] = {}  # rare, so these stay in memory
        for point in points:
            self.add_point(*point)

    def __len__(self) -> int:
        return len(self._ascending) + len(self._out_of_order)

    def __iter__(self) -> Iterator[CurvePoint]:
        return heapq.merge(self._ascending, sorted(self._out_of_order.items()))

    @property
    def last_value(self) -> Value:
        return self._ascending[len(self._ascending) - 1][1]

    def find_point(self, step: float) -> CurvePoint | None:
        if step > self._max_step:
            return None
        if step in self._out_of_order:
            return step, self._out_of_order[step]
        point = self._ascending[self._find_index(step)]
        return point if point[0] == step else None

    def add_point(self, step: float, value: Value) -> Iterable[CurvePoint]:
        """Add a point, and return the points that it replaces.

        A repeat of the latest step replaces that point. A repeat of another step also replaces all
        points at later steps.
        """
        replaced = self._remove_replaced_points(step) if self.find_point(step) else ()
        self.latest_step = step
        if step > self._max_step:
            self._ascending.append((step, value))
            self._max_step = step
        else:
            self._out_of_order[step] = value
        return replaced

    def _remove_replaced_points(self, step: float) -> Iterable[CurvePoint]:
        if step == self.latest_step and step in self._out_of_order:
            return [(step, self._out_of_order.pop(step))]
        removed = self._ascending.split_off(self._find_index(step))
        later_steps = [later for later in self._out_of_order if later >= step]
        removed.extend((later, self._out_of_order.pop(later)) for later in later_steps)
        length = len(self._ascending)
        self._max_step = self._ascending[length - 1][0] if length else -math.inf
        return removed

    def _find_index(self, step: float) -> int:
        if step == self._max_step:
            return len(self._ascending) - 1
        return bisect_left(self._ascending, step, key=itemgetter(0))


def merge_by_step(curves: CurveStreams) -> Iterator[tuple[float, dict[str, Value]]]:
    """Yield each step of `curves` in order, with the metric values at that step."""

    def label_points(name: str) -> Iterator[tuple[float, str, Value]]:
        return ((step, name, value) for step, value in curves[name])

    points = heapq.merge(*map(label_points, curves), key=itemgetter(0))
    for step, group in groupby(points, key=itemgetter(0)):
        yield step, {name: value for _, name, value in group}


def encode_curves(curves: CurveStreams) -> Iterator[bytes]:
    """Yield the parts of one line of JSON, which equals `json.dumps` of `curves` as lists."""
    yield b"{"
    for index, (name, points) in enumerate(curves.items()):
        yield f"{', ' if index else ''}{json.dumps(name)}: [".encode()
        iterator, separator = iter(points), ""
        while chunk := list(islice(iterator, CHUNK_LENGTH)):
            yield (separator + json.dumps(chunk)[1:-1]).encode()
            separator = ", "
        yield b"]"
    yield b"}\n"


def decode_curves(file: TextIO) -> CurveStreams:
    """Parse the output of `encode_curves` incrementally. Raises `ValueError` if it is damaged."""
    scanner, spool = _JsonScanner(file), Spool()
    curves: dict[str, SpooledList[CurvePoint]] = {}
    scanner.expect_bracket("{")
    while not scanner.skip_bracket("}"):
        points = curves[str(scanner.read_value())] = SpooledList(spool)
        scanner.expect_bracket("[")
        while not scanner.skip_bracket("]"):
            step, value = scanner.read_value()
            points.append((step, value))
    return curves


class _JsonScanner:
    """Reads brackets, strings and arrays from a JSON file, and skips the separators."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._decoder = json.JSONDecoder()
        self._text, self._index = "", 0

    def skip_bracket(self, bracket: str) -> bool:
        """Return whether `bracket` is next, and if so, move past it."""
        self._skip_separators()
        is_next = self._text[self._index] == bracket
        self._index += is_next
        return is_next

    def expect_bracket(self, bracket: str) -> None:
        if not self.skip_bracket(bracket):
            raise ValueError(f"expected {bracket!r}, not {self._text[self._index]!r}")

    def read_value(self) -> Value:
        """Read the string or array after a call of `skip_bracket`."""
        while True:
            try:
                value, self._index = self._decoder.raw_decode(self._text, self._index)
            except ValueError:  # the value may continue in the next block
                self._read_block()
            else:
                return value

    def _skip_separators(self) -> None:
        while True:
            match = SEPARATOR_PATTERN.match(self._text, self._index)
            assert match
            self._index = match.end()
            if self._index < len(self._text):
                return
            self._read_block()

    def _read_block(self) -> None:
        remainder = self._text[self._index :]
        block = self._file.read(max(READ_BLOCK_LENGTH, len(remainder)))
        if not block:
            raise ValueError("the curves end before their closing bracket")
        self._text, self._index = remainder + block, 0
