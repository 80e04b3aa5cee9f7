"""Reads YAML with version 1.2 types, and records the line of every value.

PyYAML's loader follows YAML 1.1, where `1e-3` is a string, `no` is false and a repeated key
overrides the first, so only its parser is used.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from snakesweep.exceptions import ConfigError
from snakesweep.values import Value

MAX_DEPTH = 50
# The number of characters that expanding aliases may add to a file.
MAX_ALIAS_EXPANSION_CHARS = 1_000_000

SCALAR_RESOLVERS: list[tuple[re.Pattern[str], Callable[[str], Value]]] = [
    (re.compile(r"|~|null|Null|NULL"), lambda _: None),
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile(r"[-+]?[0-9]{1,300}"), int),
    (re.compile(r"0o[0-7]{1,300}|0x[0-9a-fA-F]{1,250}"), lambda text: int(text, 0)),
    (re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    (re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"), lambda t: float(t.replace(".", ""))),
]
_NUMBER = r"[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?"
LIST_LIKE_SCALAR_PATTERN = re.compile(
    rf"{_NUMBER}([,;\s]+{_NUMBER})+|(np\.)?(a?range|l(in|og)space)\(.*"
)
TAG_CONSTRUCTORS: dict[str, Callable[[str], Value]] = {
    "tag:yaml.org,2002:str": str,
    "tag:yaml.org,2002:int": int,
    "tag:yaml.org,2002:float": float,
}


@dataclass(frozen=True)
class YamlNode:
    """A value with its file, line and dotted key path."""

    value: Value
    file: str
    line: int | None  # None on the command line
    path: str = ""
    line_numbers: dict[tuple[int, Any], int] = field(default_factory=dict, repr=False)

    def __getitem__(self, key: Any) -> Self:
        """Return the child at `key`. A missing child has the value None and its parent's line."""
        line = self.line_numbers.get((id(self.value), key))
        value = None if line is None else self.value[key]
        step = f"[{key}]" if isinstance(self.value, list) else f".{key}"
        path = (self.path + step).removeprefix(".")
        return type(self)(value, self.file, line or self.line, path, self.line_numbers)

    def get_elements(self) -> list[Self]:
        """Return the items of a list, or this node alone if it is not a list."""
        if isinstance(self.value, list):
            return [self[index] for index in range(len(self.value))]
        return [self]

    def items(self) -> Iterator[tuple[Any, Self]]:
        return ((key, self[key]) for key in self.value)

    def make_error(self, message: str) -> ConfigError:
        """Return an error that has this node's file, line and key."""
        return ConfigError(message, self.file, self.line, self.path or None)


def should_quote(text: str) -> bool:
    """Return whether `text` needs quotes to be read as a string."""
    return any(
        pattern.fullmatch(text) for pattern in [LIST_LIKE_SCALAR_PATTERN, *dict(SCALAR_RESOLVERS)]
    )


def read_document(path: Path) -> YamlNode:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path.absolute()}: {error.strerror}") from None
    return parse_document(content, str(path))


def parse_document(content: bytes | str, file: str) -> YamlNode:
    try:
        return _DocumentBuilder(_iterate_events(content), file).build_document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        message = f"invalid YAML: {error.problem}"
        if error.context and error.context_mark:
            message += f" ({error.context} on line {error.context_mark.line + 1})"
        if "\N{NO-BREAK SPACE}" in (mark.buffer if mark and mark.buffer else ""):
            message += ". The file has no-break spaces, as pasted text often does: retype them."
        raise ConfigError(message, file, mark.line + 1 if mark else 1) from None
    except yaml.reader.ReaderError as error:
        before = content[: error.position]
        line = 1 + (before.count(b"\n") if isinstance(before, bytes) else before.count("\n"))
        raise ConfigError(f"{error.reason}. Save the file as UTF-8 text.", file, line) from None


def _iterate_events(content: bytes | str) -> Iterator[yaml.Event]:
    parser: Any = yaml.SafeLoader(content)
    try:
        yield from iter(parser.get_event, None)
    except OverflowError, ValueError:  # PyYAML converts the number in an escape unchecked
        problem = "a number is out of range"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=parser.get_mark()) from None


class _DocumentBuilder:
    """Builds values from the parser's events."""

    def __init__(self, events: Iterator[yaml.Event], file: str) -> None:
        self.events = events
        self.file = file
        self.line_numbers: dict[tuple[int, Any], int] = {}
        self.anchors: dict[str, tuple[Value, int]] = {}  # name -> value, its size
        self.containers: list[Value] = []  # kept alive, since `line_numbers` uses their ids
        self.expanded_size = 0  # of the input so far, with aliases expanded
        self.alias_expansion_chars = 0

    def build_document(self) -> YamlNode:
        values: list[Value] = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                values.append(self.build_value(next(self.events), depth=0))
                if values[-1] is None:
                    values.pop()
                elif len(values) > 1:
                    raise self.make_error(
                        event, "a second YAML document starts here. Remove the ---."
                    )
        return YamlNode(values[0] if values else None, self.file, 1, line_numbers=self.line_numbers)

    def build_value(self, event: Any, depth: int) -> Value:
        if depth > MAX_DEPTH:
            raise self.make_error(event, f"nested more than {MAX_DEPTH} levels deep.")
        if isinstance(event, yaml.AliasEvent):
            return self.resolve_alias(event)
        size_before = self.expanded_size
        self.expanded_size += 1
        if isinstance(event, yaml.ScalarEvent):
            self.expanded_size += len(event.value)
            value = self.build_scalar(event)
        else:
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self.build_sequence(depth) if is_list else self.build_mapping(depth)
            self.containers.append(value)
        if event.anchor:
            self.anchors[event.anchor] = value, self.expanded_size - size_before
        return value

    def resolve_alias(self, event: yaml.AliasEvent) -> Value:
        if event.anchor not in self.anchors:
            raise self.make_error(
                event, f"the alias *{event.anchor} has no complete anchor above it."
            )
        value, size = self.anchors[event.anchor]
        self.expanded_size += size
        self.alias_expansion_chars += size
        if self.alias_expansion_chars > MAX_ALIAS_EXPANSION_CHARS:
            raise self.make_error(
                event, f"aliases expand to over {MAX_ALIAS_EXPANSION_CHARS:,} characters."
            )
        return value

    def build_scalar(self, event: yaml.ScalarEvent) -> Value:
        # JSON escapes an emoji as a surrogate pair, which the parser does not join.
        text = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if event.tag:
            with suppress(KeyError, ValueError):
                value = TAG_CONSTRUCTORS[event.tag](text)
                if not isinstance(value, int) or abs(value) < 10**300:  # as without a tag
                    return value
            raise self.make_error(event, f"cannot read {text!r} as {event.tag}.")
        if event.style is None:
            for pattern, convert in SCALAR_RESOLVERS:
                if pattern.fullmatch(text):
                    return convert(text)
            if LIST_LIKE_SCALAR_PATTERN.fullmatch(text):
                raise self.make_error(
                    event,
                    f"{text!r} would be a single string. Write a list like [1, 2] or "
                    "{range: [0, 3, 1]}, or put it in quotes.",
                )
        return text

    def build_sequence(self, depth: int) -> list[Value]:
        items: list[Value] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            self.line_numbers[id(items), len(items)] = _get_line(event)
            items.append(self.build_value(event, depth + 1))
        return items

    def build_mapping(self, depth: int) -> dict[Any, Value]:
        mapping: dict[Any, Value] = {}
        explicit_keys: set[Any] = set()  # unlike merged keys, these may not be set again
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.build_value(event, depth + 1)
            value = self.build_value(next(self.events), depth + 1)
            if isinstance(key, list | dict):
                raise self.make_error(event, "a key cannot be a list or a mapping.")
            if key in explicit_keys:
                first = self.line_numbers.get((id(mapping), key), _get_line(event))
                raise self.make_error(event, f"repeated key {key!r} (first set on line {first}).")
            explicit_keys.add(key)
            if key == "<<":
                self.apply_merge_key(mapping, value, event)
            else:
                mapping[key] = value
                self.line_numbers[id(mapping), key] = _get_line(event)
        return mapping

    def apply_merge_key(self, mapping: dict[Any, Value], bases: Value, event: yaml.Event) -> None:
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise self.make_error(event, "<< takes a mapping or a list of mappings.")
            for key, value in base.items():
                if key not in mapping:
                    mapping[key] = value
                    self.line_numbers[id(mapping), key] = self.line_numbers[id(base), key]

    def make_error(self, event: yaml.Event, message: str) -> ConfigError:
        return ConfigError(message, self.file, _get_line(event))


def _get_line(event: yaml.Event) -> int:
    assert event.start_mark is not None
    return event.start_mark.line + 1
