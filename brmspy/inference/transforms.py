"""Undoing the transform of a response, such as `log(rt)` or `-1000/rt`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design import Design
from brmspy.formula import Call, Chain, Expression, Name, Unary, bind, evaluate, names_in, unwrap, walk

Undo = Callable[[FloatArray], FloatArray]
# What kind of step it is (`linear`, `scale`, `log`, `reciprocal` or `curve`), and its inverse.
Step = tuple[str, Undo]

_INVERSES: dict[str, Step] = {
    "I": ("linear", np.positive),
    "log2": ("log", np.exp2),
    "log10": ("log", lambda y: 10.0**y),
    "log1p": ("curve", np.expm1),
    "sqrt": ("curve", lambda y: np.maximum(y, 0) ** 2),
    "asin": ("curve", lambda y: np.sin(np.clip(y, -np.pi / 2, np.pi / 2))),
    "asinh": ("curve", np.sinh),
    "atanh": ("curve", np.tanh),
    "logit": ("curve", special.expit),
    "qlogis": ("curve", special.expit),
    "qnorm": ("curve", special.ndtr),
}


@dataclass(frozen=True)
class BackTransform:
    column: str
    steps: tuple[Step, ...]
    """From the outside in."""

    def __call__(self, values: FloatArray) -> FloatArray:
        for _, undo in self.steps:
            values = undo(values)
        return values

    @property
    def kinds(self) -> list[str]:
        return [kind for kind, _ in self.steps]

    @property
    def is_linear(self) -> bool:
        return set(self.kinds) <= {"linear", "scale"}

    @property
    def mean_name(self) -> str:
        """What a mean on the transformed scale is, once it is taken back."""
        curved = [kind for kind in self.kinds if kind not in ("linear", "scale")]
        # Under a shift, as in log(y + 1), it is no longer the column's own geometric mean.
        inner = self.steps[self.kinds.index(curved[0]) + 1 :] if curved else ()
        if len(curved) != 1 or BackTransform("", inner)(np.zeros(1))[0] != 0:
            return "back-transformed mean" if curved else "mean"
        return {"log": "geometric mean", "reciprocal": "harmonic mean"}.get(
            curved[0], "back-transformed mean"
        )


def back_transform(design: Design, response: int) -> BackTransform | None:
    """None for a plain column, a mere change of units, and a transform with no known inverse."""
    node = unwrap(design.recipe.responses[response].formulas["mu"].responses[0])
    steps: list[Step] = []
    while not isinstance(node, Name):
        if (peeled := _peel(design, node)) is None:
            return None
        node, steps = unwrap(peeled[0]), [*steps, *peeled[1]]
    return BackTransform(node.name, tuple(steps)) if any(kind != "linear" for kind, _ in steps) else None


def _peel(design: Design, node: Expression) -> tuple[Expression, list[Step]] | None:
    if isinstance(node, Unary) and node.operator != "!":
        return node.operand, [("linear", np.negative if node.operator == "-" else np.positive)]
    if isinstance(node, Chain):
        return _peel_arithmetic(node)
    if not isinstance(node, Call) or node.function in design.functions:
        return None
    if node.function in _INVERSES:
        return bind(node, ("x",))["x"], [_INVERSES[node.function]]
    if node.function in ("scale", "center"):
        centre, scale = design.recipe.learned[str(node)]
        return bind(node, ("x", "center", "scale"))["x"], [("scale", lambda y: centre + scale * y)]
    if node.function != "log":
        return None
    arguments = bind(node, ("x", "base"))
    base = _constant(arguments["base"]) if "base" in arguments else np.e
    return None if base is None else (arguments["x"], [("log", lambda y: np.exp(y * np.log(base)))])


def _constant(node: Expression) -> float | None:
    is_plain = not names_in(node) and not any(isinstance(part, Call) for part in walk(node))
    return float(evaluate(node, {})) if is_plain else None


def _peel_arithmetic(node: Chain) -> tuple[Expression, list[Step]] | None:
    left = Chain(node.operands[:-1], node.operators[:-1]) if len(node.operators) > 1 else node.operands[0]
    operator, right = node.operators[-1], node.operands[-1]
    if (c := _constant(right)) is not None:
        number = c
        on_right: dict[str, Step] = {
            "+": ("linear", lambda y: y - number),
            "-": ("linear", lambda y: y + number),
            "*": ("linear", lambda y: y / number),
            "/": ("linear", lambda y: y * number),
        }
        if operator == "^" and (c == -1 or 0 < c < 1):
            root: Step = ("curve", lambda y: np.maximum(y, 0) ** (1 / number))
            return left, [("reciprocal", np.reciprocal) if c == -1 else root]
        return (left, [on_right[operator]]) if operator in on_right else None
    if (c := _constant(left)) is None:
        return None
    number = c
    on_left: dict[str, Step] = {
        "+": ("linear", lambda y: y - number),
        "-": ("linear", lambda y: number - y),
        "*": ("linear", lambda y: y / number),
        "/": ("reciprocal", lambda y: number / y),
    }
    return (right, [on_left[operator]]) if operator in on_left else None
