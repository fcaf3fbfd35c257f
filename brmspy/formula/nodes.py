"""The syntax tree, and a call's arguments. Each node prints as R prints it, and parses back to itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from brmspy.errors import BrmspyError

LITERALS: dict[str, bool | float] = {
    "TRUE": True, "True": True, "FALSE": False, "False": False, "Inf": np.inf,
}  # fmt: skip


@dataclass(frozen=True)
class Name:
    name: str

    def __str__(self) -> str:
        plain = self.name.replace(".", "_").isidentifier() and not self.name.lstrip(".")[:1].isdigit()
        return self.name if plain and self.name not in LITERALS else f"`{self.name}`"


@dataclass(frozen=True)
class Constant:
    value: float | str | bool

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return "TRUE" if self.value else "FALSE"
        if isinstance(self.value, str):
            return '"' + self.value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return _format_number(self.value)


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()

    def __str__(self) -> str:
        named = [f"{Name(key)} = {value}" for key, value in self.keywords]
        return f"{Name(self.function)}({', '.join([*map(str, self.arguments), *named])})"


@dataclass(frozen=True)
class Unary:
    operator: str
    operand: Expression

    def __str__(self) -> str:
        return f"{self.operator}{self.operand}"


@dataclass(frozen=True)
class Chain:
    """Operators of one precedence, applied from the left. It is flat, so a long sum needs no recursion."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]

    def steps(self) -> Iterator[tuple[str, Expression]]:
        """Each operand after the first, with the operator before it."""
        return zip(self.operators, self.operands[1:], strict=True)

    def __str__(self) -> str:
        rest = (f"{op}{node}" if op in ("^", ":", "/") else f" {op} {node}" for op, node in self.steps())
        return f"{self.operands[0]}{''.join(rest)}"


@dataclass(frozen=True)
class Parentheses:
    inner: Expression

    def __str__(self) -> str:
        return f"({self.inner})"


Expression = Name | Constant | Call | Unary | Chain | Parentheses


def _format_number(value: float) -> str:
    """The shorter of the fixed and the scientific form, which is R's rule."""
    if np.isinf(value):
        return "Inf"
    fixed = np.format_float_positional(value, trim="-")
    return min(fixed, np.format_float_scientific(value, trim="-"), key=len)


def walk(node: Expression) -> Iterator[Expression]:
    """The node and all below it, in reading order."""
    yield node
    children: tuple[Expression, ...] = ()
    match node:
        case Call():
            children = (*node.arguments, *(value for _, value in node.keywords))
        case Chain():
            children = node.operands
        case Unary(_, inner) | Parentheses(inner):
            children = (inner,)
    for child in children:
        yield from walk(child)


def names_in(*nodes: Expression) -> tuple[str, ...]:
    """The distinct variables that the nodes read, in reading order."""
    return tuple(dict.fromkeys(part.name for node in nodes for part in walk(node) if isinstance(part, Name)))


def unwrap(node: Expression) -> Expression:
    while isinstance(node, Parentheses):
        node = node.inner
    return node


def is_call(node: Expression, *functions: str) -> bool:
    return isinstance(node, Call) and node.function in functions


def is_chain(node: Expression, *operators: str) -> bool:
    return isinstance(node, Chain) and node.operators[0] in operators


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
