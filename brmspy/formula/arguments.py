"""Matching a call's arguments to a function's parameters."""

from collections.abc import Sequence
from typing import TypeVar

from brmspy.errors import BrmspyError
from brmspy.formula.nodes import Call, Constant, Expression

Option = TypeVar("Option", bool, int, str)

_DESCRIPTIONS = {bool: "TRUE or FALSE", int: "a whole number", str: "text in quotes"}


def bind(call: Call, parameters: Sequence[str], required: int = 1) -> dict[str, Expression]:
    """The arguments by parameter: named ones first, then the others in order."""
    bound = dict(call.keywords)
    free = [name for name in parameters if name not in bound]
    usage = f"{call.function}() takes {', '.join(parameters)}"
    if unknown := [name for name in bound if name not in parameters]:
        raise BrmspyError(f"In {call}, the argument {unknown[0]!r} is not supported: {usage}.")
    if len(call.arguments) > len(free) or len(bound) < len(call.keywords):
        raise BrmspyError(f"{call} has too many arguments: {usage}.")
    bound.update(zip(free, call.arguments, strict=False))
    if absent := [name for name in parameters[:required] if name not in bound]:
        raise BrmspyError(f"{call} lacks the argument {absent[0]!r}: {usage}.")
    return bound


def option(call: Call, arguments: dict[str, Expression], name: str, default: Option) -> Option:
    """An argument that must be written out, with the type of its default."""
    if name not in arguments:
        return default
    node = arguments[name]
    value = node.value if isinstance(node, Constant) else None
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # type: ignore[assignment]
    if type(value) is not type(default):
        raise BrmspyError(f"In {call}, {name} must be {_DESCRIPTIONS[type(default)]}, not {node}.")
    return value  # type: ignore[return-value]
