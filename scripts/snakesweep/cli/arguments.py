"""Arguments that several subcommands share, and the parsing of KEY=VALUE arguments.

Values are typed as in config/grid.yaml.
"""

from collections.abc import Mapping
from typing import Annotated

import typer
lazy from pydantic import TypeAdapter

from snakesweep.exceptions import ConfigError
lazy from snakesweep.plan.grid import FieldAssignment
lazy from snakesweep.plan.validation import validate_value
lazy from snakesweep.plan.yaml_loader import YamlNode, parse_document
lazy from snakesweep.values import Value, flatten_field, to_canonical_json

NameArgument = Annotated[str, typer.Argument(help="An experiment in config/grid.yaml.")]
NamesArgument = Annotated[list[str] | None, typer.Argument(help="Experiments. Default: all.")]
AcceptOption = Annotated[bool, typer.Option("--accept", help="Accept a costly code change.")]

LABEL_KEYS = ("title", "xlabel", "ylabel", "color_label")


def parse_field_assignments(arguments: list[str]) -> list[FieldAssignment]:
    """Parse FIELD=VALUE arguments. A mapping value assigns each of its nested fields."""
    assignments = []
    for argument in arguments:
        field, text = _split_assignment(argument, "FIELD")
        node = YamlNode(parse_document(text, argument).value, argument, line=None)
        for name, value in flatten_field(field, node.value):
            assignments.append(FieldAssignment(name, value, node))
    return assignments


def parse_key_arguments[T](
    model: type[T], arguments: list[str], command: str, defaults: Mapping[str, Value] = {}
) -> tuple[T, YamlNode]:
    """Validate KEY=VALUE arguments, applied over `defaults`, as an instance of `model`.

    `where.depth=20` sets one entry of a mapping. Also return a node for the caller's own errors,
    which start with `command`.
    """
    values = dict(defaults)
    for argument in arguments:
        dotted_key, text = _split_assignment(argument, "KEY")
        key, _, nested_key = dotted_key.partition(".")
        value = _parse_key_value(key, text, argument)
        if nested_key:
            previous = values.get(key)
            value = (previous if isinstance(previous, dict) else {}) | {nested_key: value}
        values[key] = value
    document = parse_document(to_canonical_json(values), command)
    no_line_numbers = dict.fromkeys(document.line_numbers, 0)
    node = YamlNode(document.value, command, None, line_numbers=no_line_numbers)
    return validate_value(TypeAdapter(model), values, node), node


def _split_assignment(argument: str, placeholder: str) -> tuple[str, str]:
    key, separator, text = argument.partition("=")
    if not (key and separator):
        raise ConfigError(f"expected {placeholder}=VALUE, not {argument!r}.")
    return key, text


def _parse_key_value(key: str, text: str, argument: str) -> Value:
    """Parse `text` as YAML, except that labels stay strings and `a,b` is a list."""
    if key in LABEL_KEYS or (key == "rename" and not text.startswith("{")):
        return text
    if key == "colors" and not text.startswith("["):  # in YAML, # starts a comment
        return text.split(",")
    is_bare_list = "," in text and not text.startswith(("[", "{", '"', "'"))
    return parse_document(f"[{text}]" if is_bare_list else text, argument).value
