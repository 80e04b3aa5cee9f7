"""Expands Malet's `[EXPRESSION;start:step:stop]` with a size-limited evaluator, not `eval`."""

import ast
import math
import operator
import re
from collections.abc import Callable
from pathlib import Path

from snakesweep.exceptions import ConfigError
from snakesweep.values import Value

MAX_VALUES = 100_000
MAX_DIGITS = 300
MAX_CHARACTERS = 1_000_000

RANGES_PATTERN = re.compile(r";(\d+:\d+:\d+(?:--\d+:\d+:\d+)*)\]")
INVALID_EXPRESSION_MESSAGE = (
    "the expression may hold only i, integers, + - * /, commas and brackets"
)
OPERATORS: dict[type[ast.AST], Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def expand_comprehensions(text: str, path: Path) -> str:
    """Replace each comprehension with its list, as Malet does before parsing YAML."""
    lines = []
    for number, line in enumerate(text.split("\n"), start=1):
        while not line.lstrip().startswith("#") and (ranges := RANGES_PATTERN.search(line)):
            start = _find_opening_bracket(line, ranges.start())
            try:
                values = _expand_comprehension(line[start + 1 : ranges.start()], ranges[1])
            except (ArithmeticError, IndexError, RecursionError, TypeError, ValueError) as error:
                source = line[start : ranges.end()][:80]
                raise ConfigError(f"cannot expand {source}: {error}.", str(path), number) from None
            line = line[:start] + values + line[ranges.end() :]
        lines.append(line)
    return "\n".join(lines)


def _find_opening_bracket(line: str, end: int) -> int:
    depth = 0
    for index in reversed(range(end)):
        if line[index] == "]":
            depth += 1
        elif line[index] == "[":
            depth -= 1
        if depth < 0:
            return index
    return 0


def _expand_comprehension(expression: str, ranges: str) -> str:
    try:
        tree = ast.parse(expression.strip(), mode="eval").body
    except SyntaxError, MemoryError:  # MemoryError means that it is nested too deeply
        raise ValueError(INVALID_EXPRESSION_MESSAGE) from None
    values: list[str] = []
    character_count = 0
    for part in ranges.split("--"):
        start, step, stop = map(int, part.split(":"))
        if not step:
            raise ValueError("the step, which is the middle number, cannot be 0")
        if stop - start > (MAX_VALUES - len(values)) * step:
            raise ValueError(f"it has over {MAX_VALUES:,} values")
        for i in range(start, stop, step):
            values.append(repr(_evaluate_expression(tree, i)))
            character_count += len(values[-1])
            _validate_length(character_count)
    return f"[{', '.join(values)}]"


def _evaluate_expression(node: ast.expr, i: int) -> Value:
    match node:
        case ast.Name(id="i"):
            return i
        case ast.Constant(value=int(number)):
            return number
        case ast.List(elts=items):
            return _evaluate_items(items, i)
        case ast.Tuple(elts=items):
            return tuple(_evaluate_items(items, i))
        case ast.Subscript(value=sequence, slice=index):
            return _evaluate_expression(sequence, i)[_evaluate_expression(index, i)]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](_evaluate_expression(operand, i))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return _apply_operator(
                op, _evaluate_expression(left, i), _evaluate_expression(right, i)
            )
    raise ValueError(INVALID_EXPRESSION_MESSAGE)


def _evaluate_items(items: list[ast.expr], i: int) -> list[Value]:
    values: list[Value] = []
    for item in items:
        values += (
            _evaluate_expression(item.value, i)
            if isinstance(item, ast.Starred)
            else [_evaluate_expression(item, i)]
        )
    return values


def _apply_operator(op: ast.operator, left: Value, right: Value) -> Value:
    """Apply a binary operator.

    Powers and repeated lists are checked for size first, since computing one could take hours.
    """
    overflow_error = ValueError(f"a number has over {MAX_DIGITS} digits")
    if isinstance(op, ast.Pow) and left and right * math.log10(abs(left)) >= MAX_DIGITS:
        raise overflow_error
    for sequence, count in [(left, right), (right, left)]:
        if isinstance(op, ast.Mult) and isinstance(sequence, list | tuple):
            _validate_length(len(repr(sequence)) * operator.index(count))
    result = OPERATORS[type(op)](left, right)
    if isinstance(result, complex):
        raise ValueError("a number is not real")
    if isinstance(result, int | float) and abs(result) >= 10**MAX_DIGITS:
        raise overflow_error
    return result


def _validate_length(character_count: int) -> None:
    if character_count > MAX_CHARACTERS:
        raise ValueError(f"it takes over {MAX_CHARACTERS:,} characters to write out")
