"""Parses the values of one field: literals, or range, linspace and logspace generators."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from snakesweep.exceptions import find_closest_match, format_unknown_name
from snakesweep.plan.yaml_loader import YamlNode
from snakesweep.values import Value, flatten_field, format_value, is_number

SIGNIFICANT_DIGITS = 12


@dataclass(frozen=True)
class ValueGenerator:
    """A lazy sequence of values whose length is known without generating them."""

    value_count: int
    generate_values: Callable[[], Iterator[Value]]
    node: YamlNode


def parse_literal(node: YamlNode) -> ValueGenerator:
    if _get_generator_name(node):
        raise node.make_error(
            f"expected a single value, not the generator {_get_generator_name(node)!r}, "
            "which belongs under `grid`."
        )
    _validate_string_keys(node)
    validate_disjoint_names(node)
    return ValueGenerator(1, lambda: iter([node.value]), node)


def validate_disjoint_names(node: YamlNode) -> None:
    """Reject a mapping that sets one field twice, such as {a: {b: 1}, a.b: 2}."""
    names = sorted(f"{name}." for name, _ in flatten_field("", node.value))
    for outer, inner in pairwise(names):
        if inner.startswith(outer):
            raise node.make_error(
                f"{inner[1:-1]!r} is set twice, or lies inside a field "
                "that is set to a single value."
            )


def parse_generators(node: YamlNode) -> list[ValueGenerator]:
    """Parse the value of one field under `grid`."""
    if node.value == []:
        raise node.make_error("the list is empty, so there would be no trials.")
    if isinstance(node.value, dict) and node.value.keys() == {"values"}:
        raise node.make_error(
            "expected a list, not a mapping with the key `values`. Remove that key."
        )
    if isinstance(node.value, dict) and not _get_generator_name(node):
        for name, leaf in flatten_field(node.path.rpartition(".")[2], node.value):
            if isinstance(leaf, list):
                raise node.make_error(
                    f"a list inside a mapping is ambiguous. To sweep it, write `{name}: [...]`; "
                    "to pass the mapping as one value, put it in a list."
                )
    return [_parse_element(element) for element in node.get_elements()]


def _parse_element(node: YamlNode) -> ValueGenerator:
    name = _get_generator_name(node)
    if not name:
        return parse_literal(node)
    arguments = node[name].value
    usage, generator = GENERATORS[name]
    if name == "range" and isinstance(arguments, list) and len(arguments) == 2:
        arguments = [*arguments, 1]
    if not (
        isinstance(arguments, list)
        and len(arguments) == 3
        and all(is_number(argument) and math.isfinite(argument) for argument in arguments)
    ):
        raise node[name].make_error(
            f"expected three numbers: {usage}, not {format_value(node[name].value)}."
        )
    return generator(node[name], *arguments)


def _get_generator_name(node: YamlNode) -> str | None:
    if not isinstance(node.value, dict) or len(node.value) != 1:
        return None
    [(name, arguments)] = node.value.items()
    if name in GENERATORS:
        return str(name)
    if name in ("uniform", "loguniform", "logint"):
        raise node[name].make_error(
            f"{name!r} is a distribution. It must be the only value of a field in `search.space`."
        )
    if isinstance(arguments, list) and find_closest_match(name, GENERATORS, cutoff=0.75):
        raise node[name].make_error(format_unknown_name("generator", name, GENERATORS))
    return None


def _parse_range(node: YamlNode, start: float, stop: float, step: float) -> ValueGenerator:
    # Decimal, because in binary 0.1 steps from -0.3 miss zero and can overshoot the stop.
    first, stride = Decimal(str(start)), Decimal(str(step))
    count = math.ceil((Decimal(str(stop)) - first) / stride) if step else 0
    if count < 1:
        raise node.make_error(f"steps of {step} from {start} towards {stop} give no values.")
    convert = int if type(start) is type(step) is int else _round_significant
    return ValueGenerator(count, lambda: (convert(first + i * stride) for i in range(count)), node)


def _parse_linspace(node: YamlNode, first: float, last: float, count: float) -> ValueGenerator:
    low, high = Decimal(str(first)), Decimal(str(last))
    return _make_spaced_generator(
        node, first, last, count, lambda i, interval_count: low + (high - low) * i / interval_count
    )


def _parse_logspace(node: YamlNode, first: float, last: float, count: float) -> ValueGenerator:
    if first <= 0 or last <= 0:
        raise node.make_error(
            f"expected positive values (not exponents), but the bounds are {first} and {last}."
        )
    return _make_spaced_generator(
        node,
        first,
        last,
        count,
        lambda i, interval_count: first ** (1 - i / interval_count) * last ** (i / interval_count),
    )


def _make_spaced_generator(
    node: YamlNode,
    first: float,
    last: float,
    count: float,
    get_point: Callable[[int, int], float | Decimal],
) -> ValueGenerator:
    if not isinstance(count, int) or count < 1:
        raise node.make_error(f"expected a positive integer as the value count n, not {count}.")

    def generate_values() -> Iterator[Value]:
        points = [_round_significant(get_point(index, max(count - 1, 1))) for index in range(count)]
        is_integer = type(first) is type(last) is int and all(p.is_integer() for p in points)
        return map(int, points) if is_integer else iter(points)

    return ValueGenerator(count, generate_values, node)


def _round_significant(number: float | Decimal) -> float:
    return float(f"{number:.{SIGNIFICANT_DIGITS}g}") + 0.0  # adding zero turns -0.0 into 0.0


def _validate_string_keys(node: YamlNode) -> None:
    """Reject keys that are not strings, which JSON records would silently convert."""
    if isinstance(node.value, list):
        for element in node.get_elements():
            _validate_string_keys(element)
    elif isinstance(node.value, dict):
        for key, child in node.items():
            if not isinstance(key, str):
                raise child.make_error(
                    f"expected a string key, not {format_value(key)}. Put it in quotes."
                )
            _validate_string_keys(child)


GENERATORS: dict[str, tuple[str, Callable[[YamlNode, float, float, float], ValueGenerator]]] = {
    "range": ("[start, stop, step]", _parse_range),
    "linspace": ("[first, last, n]", _parse_linspace),
    "logspace": ("[first, last, n]", _parse_logspace),
}
