"""The right side of a non-linear formula as a list of steps, which NumPy and Stan both follow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError, did_you_mean
from brmspy.formula.evaluation import ELEMENTWISE
from brmspy.formula.nodes import Call, Chain, Constant, Expression, Name, Parentheses, Unary, bind, walk

_SHARED = ELEMENTWISE.keys() - {"sign", "floor", "ceiling", "plogis", "qlogis", "pnorm", "qnorm"}

# Each is named as in Stan.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: ELEMENTWISE[name] for name in sorted(_SHARED)},
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "negative": np.negative,
    "pow": np.power, "fmin": np.fmin, "fmax": np.fmax, "log": np.log, "square": np.square,
    "inv": np.reciprocal, "Phi": special.ndtr, "inv_Phi": special.ndtri, "erf": special.erf,
    "lgamma": special.gammaln, "log_inv_logit": special.log_expit, "log_sum_exp": np.logaddexp,
    "log1p_exp": lambda x: np.logaddexp(0, x),
    "log1m": lambda x: np.log1p(-x),
    "inv_cloglog": lambda x: -np.expm1(-np.exp(x)),
    "step": lambda x: np.greater_equal(x, 0).astype(float),
}  # fmt: skip
_OF_TWO = ("pow", "fmin", "fmax", "log_sum_exp")
_SYNONYMS = {
    "plogis": "inv_logit", "qlogis": "logit", "pnorm": "Phi", "qnorm": "inv_Phi", "pmin": "fmin",
    "pmax": "fmax", "fabs": "abs", "if_else": "ifelse", "softplus": "log1p_exp",
}  # fmt: skip
_DERIVED = ("ifelse", "Phi_approx", "inv_sqrt", "inv_square", "exp2", "pi", "I")
FUNCTIONS = (
    *(name for name in OPERATIONS if name.isidentifier() and name != "negative"),
    *_SYNONYMS,
    *_DERIVED,
)
# Columns alone cannot be given these, as they can the functions of any formula.
_OWN = set(FUNCTIONS) - {*ELEMENTWISE, "log", "pmin", "pmax", "ifelse", "I"}


class Step(NamedTuple):
    operation: str
    """One of `OPERATIONS`; or `parameter`, `covariate` or `number`."""
    arguments: tuple[int, ...] = ()
    """The places of earlier steps."""
    value: Any = None
    """A parameter's name, a covariate's place, or the number."""


@dataclass(frozen=True)
class Steps:
    """No step repeats, and the last is the result."""

    steps: tuple[Step, ...]
    covariates: tuple[Expression, ...]
    """The largest parts that hold no parameter. They are computed once, from the data."""

    @np.errstate(all="ignore")
    def evaluate(self, parameters: Mapping[str, FloatArray], covariates: FloatArray) -> Any:
        """From parameters of (..., rows), and rows x covariates."""
        values: list[Any] = []
        for operation, arguments, value in self.steps:
            if operation == "parameter":
                values.append(parameters[value])
            elif operation == "covariate":
                values.append(covariates[:, value])
            else:
                values.append(OPERATIONS[operation](*(values[k] for k in arguments)) if arguments else value)
        return values[-1]


def read_steps(expression: Expression, parameters: Collection[str]) -> Steps:
    reader = _Reader(parameters)
    reader.read(expression)
    return Steps(tuple(reader.steps), tuple(reader.covariates))


def _is_group_term(operands: tuple[Expression, ...]) -> bool:
    """Conditions joined by "or" are comparisons, so `(x | g)` is not one."""
    return isinstance(operands[0], Constant) or isinstance(operands[-1], Name)


class _Reader:
    def __init__(self, parameters: Collection[str]) -> None:
        self.parameters = parameters
        self.steps: dict[Step, int] = {}
        self.covariates: dict[Expression, int] = {}

    def add(self, operation: str, *arguments: int, value: Any = None) -> int:
        return self.steps.setdefault(Step(operation, arguments, value), len(self.steps))

    def number(self, value: float) -> int:
        return self.add("number", value=float(value))

    def read(self, node: Expression) -> int:
        match node:
            case Parentheses(inner) | Unary("+", inner):
                return self.read(inner)
            case Name(name) if name in self.parameters:
                return self.add("parameter", value=name)
            case Constant(value):
                if isinstance(value, str) or not np.isfinite(value):
                    raise BrmspyError(f"A non-linear formula has {node}, where a finite number is needed.")
                return self.number(value)
            case Chain(operands, ("|" | "||", *_)) if _is_group_term(operands):
                raise BrmspyError(
                    f"A non-linear formula cannot hold the group term ({node}). Add it to the formula of a "
                    f'parameter, as in "a ~ 1 + ({node})".'
                )
            case Call("cs"):
                raise BrmspyError(
                    f"{node} has an effect for each threshold, so it cannot be in a non-linear formula."
                )
            case _ if self._is_covariate(node):
                return self.add("covariate", value=self.covariates.setdefault(node, len(self.covariates)))
            case Unary("-", inner):
                return self.add("negative", self.read(inner))
            case Unary(_, inner):
                return self._is_zero(self.read(inner))
            case Chain():
                return reduce(
                    lambda left, step: self._operator(step[0], left, self.read(step[1]), node),
                    node.steps(),
                    self.read(node.operands[0]),
                )
        assert isinstance(node, Call)
        return self._call(node)

    def _is_covariate(self, node: Expression) -> bool:
        names = [part.name for part in walk(node) if isinstance(part, Name)]
        is_own = any(isinstance(part, Call) and part.function in _OWN for part in walk(node))
        return bool(names) and not is_own and not any(name in self.parameters for name in names)

    def _complement(self, condition: int) -> int:
        return self.add("-", self.number(1), condition)

    def _is_zero(self, x: int) -> int:
        return self.add("step", self.add("negative", self.add("abs", x)))

    def _operator(self, operator: str, left: int, right: int, node: Chain) -> int:
        if operator in ("+", "-", "*", "/"):
            return self.add(operator, left, right)
        if operator == "^":
            return self.add("pow", left, right)
        if operator in (">=", "<", "<=", ">"):
            holds = self.add(
                "step", self.add("-", *((left, right) if operator in (">=", "<") else (right, left)))
            )
            return holds if "=" in operator else self._complement(holds)
        raise BrmspyError(
            f"In {node}, {operator!r} cannot be applied to a parameter. A non-linear formula is arithmetic, "
            "with + - * / ^ and the comparisons < <= > >=."
        )

    def _call(self, node: Call) -> int:
        name = _SYNONYMS.get(node.function, node.function)
        if name not in FUNCTIONS:
            raise BrmspyError(
                f"In {node}, {name}() cannot be applied to a parameter.{did_you_mean(name, FUNCTIONS)} "
                f"A non-linear formula can use {', '.join(sorted(FUNCTIONS, key=str.casefold))}."
            )
        names = {"ifelse": ("test", "yes", "no"), "pi": (), "log": ("x", "base")}.get(
            name, ("x", "y") if name in _OF_TWO else ("x",)
        )
        bound = bind(node, names, 1 if name == "log" else len(names))
        return self._apply(name, *(self.read(bound[key]) for key in names if key in bound))

    def _apply(self, name: str, *arguments: int) -> int:
        add, number = self.add, self.number
        match name, *arguments:
            case ("pi",):
                return number(np.pi)
            case "I", int(x):
                return x
            case "log", int(x), int(base):
                return add("/", add("log", x), add("log", base))
            case "exp2", int(x):
                return add("pow", number(2), x)
            case (("inv_sqrt" | "inv_square"), int(x)):
                return add("inv", add(name.removeprefix("inv_"), x))
            case "Phi_approx", int(x):
                slope = add("+", add("*", number(0.07056), add("square", x)), number(1.5976))
                return add("inv_logit", add("*", slope, x))
            case "ifelse", int(test), int(yes), int(no):
                is_zero = self._is_zero(test)
                return add("+", add("*", self._complement(is_zero), yes), add("*", is_zero, no))
        return add(name, *arguments)
