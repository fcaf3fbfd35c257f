"""Arithmetic on arrays, over a closed table of functions. Nothing is run as Python."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy import special

from brmspy.errors import BrmspyError, did_you_mean
from brmspy.formula.nodes import Call, Chain, Constant, Expression, Name, Parentheses, Unary, bind

Functions = Mapping[str, Callable[..., Any]]


def round_as_r(x: Any, digits: Any = 0.0) -> Any:
    """The nearer neighbour in floating point, and the even one on a tie. NumPy differs at 0.35 and 0.65."""
    with np.errstate(all="ignore"):
        size, unit = np.abs(x), np.power(10.0, np.floor(digits + 0.5))
        steps = np.floor(size * unit)
        down, up = steps / unit, np.ceil(size * unit) / unit
        goes_down = (size - down < up - size) | ((size - down == up - size) & (steps % 2 == 0))
        return np.where(size * unit < 1e15, np.copysign(np.where(goes_down, down, up), x), x)


def _log(x: Any, base: Any = np.e) -> Any:
    """Exact at the powers of 2 and 10, which a ratio of logarithms is not."""
    exact = {2.0: np.log2, 10.0: np.log10}.get(float(base)) if np.ndim(base) == 0 else None
    return exact(x) if exact else np.log(x) / np.log(base)


ELEMENTWISE: dict[str, Callable[[Any], Any]] = {
    "exp": np.exp, "expm1": np.expm1, "log2": np.log2, "log10": np.log10, "log1p": np.log1p,
    "sqrt": np.sqrt, "abs": np.abs, "sign": np.sign, "floor": np.floor, "ceiling": np.ceil,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "atanh": np.arctanh,
    "logit": special.logit, "qlogis": special.logit, "inv_logit": special.expit, "plogis": special.expit,
    "qnorm": special.ndtri, "pnorm": special.ndtr,
}  # fmt: skip
_WITH_OPTIONS: dict[str, tuple[tuple[str, ...], int, Callable[..., Any]]] = {
    "log": (("x", "base"), 1, _log),
    "round": (("x", "digits"), 1, round_as_r),
    "pmin": (("x", "y"), 2, lambda x, y: np.minimum(x, y)),
    "pmax": (("x", "y"), 2, lambda x, y: np.maximum(x, y)),
    "ifelse": (("test", "yes", "no"), 3, lambda test, yes, no: np.where(test, yes, no)),
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power,
    "%%": np.mod, "%/%": np.floor_divide, "&": np.logical_and, "|": np.logical_or,
    "==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal,
    ">": np.greater, ">=": np.greater_equal,
}  # fmt: skip
_SIGNS: dict[str, Callable[[Any], Any]] = {"+": np.positive, "-": np.negative, "!": np.logical_not}


class Evaluator:
    """Expressions of named arrays. The design layer extends it to factors and learned transforms."""

    def __init__(self, values: Mapping[str, Any], functions: Functions | None = None) -> None:
        self.values = values
        self.functions = functions or {}

    def value(self, node: Expression) -> Any:
        match node:
            case Name(name):
                if name not in self.values:
                    raise BrmspyError(f"{name!r} is not known.{did_you_mean(name, self.values)}")
                return self.values[name]
            case Constant(constant):
                return constant
            case Parentheses(inner):
                return self.value(inner)
            case Unary(operator, operand):
                return _SIGNS[operator](self.number(operand))
            case Chain():
                return self.chain(node)
        with np.errstate(all="ignore"):
            return self.call(node)

    def number(self, node: Expression) -> Any:
        return self.as_number(self.value(node), node)

    def as_number(self, value: Any, node: Expression) -> Any:
        if isinstance(value, str):
            raise BrmspyError(f"{node} is text, where a number is needed.")
        return np.asarray(value, dtype=float)

    def chain(self, node: Chain) -> Any:
        result = self.number(node.operands[0])
        for operator, operand in node.steps():
            if operator not in _OPERATORS:
                raise BrmspyError(f"In {node}, {operator!r} is not arithmetic. For a product write '*'.")
            with np.errstate(all="ignore"):
                result = _OPERATORS[operator](np.asarray(result, dtype=float), self.number(operand))
        return result

    def call(self, node: Call) -> Any:
        name = node.function
        if name in self.functions:
            return self.call_users(node)
        if name == "I":
            return self.value(bind(node, ("x",))["x"])
        if name in ELEMENTWISE:
            return ELEMENTWISE[name](self.number(bind(node, ("x",))["x"]))
        if name in _WITH_OPTIONS:
            parameters, required, function = _WITH_OPTIONS[name]
            return function(
                **{key: self.number(arg) for key, arg in bind(node, parameters, required).items()}
            )
        suggestion = did_you_mean(name.rpartition(".")[2], self.function_names())
        raise BrmspyError(
            f"The function {name}() in {node} is not known.{suggestion} "
            f"Compute it as a column, or supply it with functions={{{name!r}: ...}}."
        )

    def function_names(self) -> Iterable[str]:
        return ["I", *ELEMENTWISE, *_WITH_OPTIONS, *self.functions]

    def argument(self, node: Expression) -> Any:
        """What a user's function receives. `2` is an int, so that it can serve as a count."""
        value = self.value(node)
        return (
            int(value)
            if isinstance(node, Constant) and isinstance(value, float) and value.is_integer()
            else value
        )

    def call_users(self, node: Call) -> Any:
        arguments = [self.argument(argument) for argument in node.arguments]
        keywords = {key: self.argument(argument) for key, argument in node.keywords}
        try:
            return np.asarray(self.functions[node.function](*arguments, **keywords))
        except BrmspyError:
            raise
        except Exception as error:
            raise BrmspyError(f"Your function failed in {node}: {error!r}") from error


def evaluate(expression: Expression, values: Mapping[str, Any], functions: Functions | None = None) -> Any:
    """The expression's value, with each name read from `values`. Comparisons give booleans."""
    result = Evaluator(values, functions).value(expression)
    if isinstance(result, str):
        raise BrmspyError(f"{expression} is text, where a number is needed.")
    return np.asarray(result)
