"""The value of each expression on a table, with the functions that learn from the data or are the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.columns import read_column
from brmspy.design.contrasts import MAX_DEGREE, Polynomials
from brmspy.design.data_checks import conversion_advice
from brmspy.design.encoded import KINDS, MAX_MAGNITUDE
from brmspy.design.factors import Column, Factor, as_factor, label_of
from brmspy.design.newdata import known_codes, refuse_respelled
from brmspy.design.recipe import Recipe
from brmspy.design.regression_splines import learn_spline, spline_arguments
from brmspy.design.table import DataTable, with_gaps
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.formula import (
    RESPONSE_TERMS,
    Call,
    Chain,
    Constant,
    Evaluator,
    Expression,
    Functions,
    Name,
    Unary,
    bind,
    names_in,
    option,
)
from brmspy.formula.nodes import is_chain
from brmspy.formula.terms import AUTOCOR_TERMS

Learned = TypeVar("Learned")

_FLOAT32_ERROR = 2.0**-22
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_CONDITIONS = (*_COMPARISONS, "&", "|")
_TWINS = {"TRUE": "1", "1": "TRUE", "FALSE": "0", "0": "FALSE"}
_WHOLE_TERMS = ("col", "offset")
_UNSUPPORTED = {
    **dict.fromkeys(("te", "ti"), "As in brms, write t2(x, z) for a tensor product."),
    **dict.fromkeys(AUTOCOR_TERMS, "It is a term of its own, as in y ~ x + ar(time, gr)."),
    **dict.fromkeys(RESPONSE_TERMS, "It goes before the '~', as in y | se(s) ~ x."),
    "cs": "It goes in the main formula of an ordinal response, as in y ~ cs(x).",
    "C": "Write factor(x), and choose its coding with contrasts=.",
    "mm": "It goes after the bar of a group term, as in (1 | mm(g1, g2)).",
    "mmc": "It goes before the bar of a term with mm(), as in (1 + mmc(x1, x2) | mm(g1, g2)).",
    "gr": "It goes after the bar of a group term, as in (1 | gr(g)).",
}


class Variables(Evaluator):
    def __init__(self, table: DataTable, recipe: Recipe, functions: Functions | None, learning: bool) -> None:
        super().__init__(table.columns, functions)
        self.table, self.recipe, self.learning = table, recipe, learning
        self._computed: dict[str, Any] = {}

    def remember(self, key: str, learn: Callable[[], Learned]) -> Learned:
        if self.learning and key not in self.recipe.learned:
            self.recipe.learned[key] = learn()
        return self.recipe.learned[key]

    def assume(self, call: Call, values: FloatArray) -> None:
        self._computed[str(call)] = values

    def given(self, calls: Mapping[str, FloatArray]) -> Variables:
        """With these values for some calls, by their text."""
        found = Variables(self.table, self.recipe, self.functions, self.learning)
        found._computed |= calls
        return found

    def value(self, node: Expression) -> Any:
        """Calls and conditions are kept: their checks read an operand several times, at every depth."""
        is_negation = isinstance(node, Unary) and node.operator == "!"
        if not (isinstance(node, Call) or is_negation or is_chain(node, *_CONDITIONS, "%in%")):
            return super().value(node)
        if (key := str(node)) not in self._computed:
            if isinstance(node, Unary):
                self._refuse_nan([node.operand])
            self._computed[key] = super().value(node)
        return self._computed[key]

    def vector(self, node: Expression, *, finite: bool = True) -> FloatArray:
        """One number a row."""
        values = self.number(node)
        if values.ndim > 1:
            raise BrmspyError(f"{node} has several columns, where one is needed.")
        values = values if values.ndim else np.full(len(self.table), values)
        if finite:
            self.check_finite(values, node)
        return values

    def counts(self, node: Expression) -> FloatArray:
        """As `vector`, less the rounding error of whole numbers: 0.07 * 100 is 7, not 7.000000000000001."""
        values = self.vector(node)
        whole = np.rint(values) + 0.0
        return np.where(np.isclose(values, whole, rtol=_FLOAT32_ERROR, atol=1e-9), whole, values)

    def factor(self, node: Expression) -> Factor:
        value = self.value(node)
        if isinstance(value, str):
            return Factor(np.zeros(len(self.table), dtype=np.int64), (label_of(value),))
        is_exact = isinstance(value, Factor) or (np.ndim(value) == 1 and value.dtype.kind in "bi")
        return as_factor(value if is_exact else self.vector(node))

    def check_finite(self, values: FloatArray, node: Expression) -> None:
        if not max(values.max(), -values.min()) < MAX_MAGNITUDE:
            largest = np.abs(values).reshape(len(values), -1).max(axis=1)
            self.refuse(~np.isfinite(largest), node, "is not a finite number")
            self.refuse(largest >= MAX_MAGNITUDE, node, "is too large to compute with")

    def refuse(self, where: BoolArray, node: Expression, problem: str) -> None:
        """Raise if any row has the problem, showing the first such row's inputs."""
        if where.any():
            row = np.flatnonzero(where)[:1]
            shown = [(name, as_factor(self.values[name][row]).labels()[0]) for name in names_in(node)]
            inputs = " and ".join(f"{name} is {label or 'missing'}" for name, label in shown)
            example = f", first where {inputs}" if inputs else ""
            raise BrmspyError(
                f"{node} {problem} in {self.table.name_rows(where)}{example}. "
                "Correct or drop those rows, or change the formula."
            )

    def as_number(self, value: Any, node: Expression) -> Any:
        if isinstance(value, Factor):
            advice = "Convert its dates or times." if value.origin == "dates" else conversion_advice(value)
            raise BrmspyError(f"{node} must be numeric, but it is text or a factor. {advice}")
        if np.ndim(value) == 2 and value.shape[1] == 1:
            value = value[:, 0]
        return super().as_number(value, node)

    def number(self, node: Expression) -> Any:
        values = super().number(node)
        if values.ndim > 1:
            raise BrmspyError(
                f"{node} has several columns, so it cannot be used in arithmetic or as one value."
            )
        return values

    def chain(self, node: Chain) -> Any:
        if node.operators == ("%in%",):
            factor, labels = self.factor(node.operands[0]), listed_labels(self, node.operands[1])
            if isinstance(self.value(node.operands[0]), Factor):
                labels = self._among_levels(node.operands[0], labels, node)
            else:
                labels += tuple(_TWINS[label] for label in labels if label in _TWINS)
            return factor.codes_in(labels) >= 0
        if len(node.operators) == 1 and node.operators[0] in _COMPARISONS:
            sides = [self.value(side) for side in node.operands]
            if any(isinstance(side, Factor | str) for side in sides):
                return self._compare_labels(node, sides)
        if node.operators[0] in _CONDITIONS:
            self._refuse_nan(node.operands)
        return super().chain(node)

    def _refuse_nan(self, operands: Iterable[Expression]) -> None:
        """An operator that gives TRUE or FALSE would hide it."""
        for operand in operands:
            self.refuse(np.isnan(self.vector(operand, finite=False)), operand, "is not a number")

    def _compare_labels(self, node: Chain, sides: list[Any]) -> BoolArray:
        factors = [self.factor(side) for side in node.operands]
        own = 0 if names_in(node.operands[0]) else 1
        if all(map(names_in, node.operands)):
            # Whether two columns agree is clear for new labels too, as for a new prime and target.
            for side, factor in zip(node.operands, factors, strict=True):
                refuse_respelled(
                    self.table, side, factor.present(), self._trained_levels(side) or factor.levels
                )
        else:
            labels = self._among_levels(node.operands[own], factors[1 - own].levels, node)
            factors[1 - own] = replace(factors[1 - own], levels=labels)
        (left, right), column = factors, factors[own]
        if node.operators[0] in ("==", "!="):
            return (left.codes == right.codes_in(left.levels)) == (node.operators[0] == "==")
        ranks = {"left": left.codes_in(column.levels), "right": right.codes_in(column.levels)}
        known = self.remember(f"ranks in {node}", lambda: len(column.levels))
        if not column.ordered or any(((rank < 0) | (rank >= known)).any() for rank in ranks.values()):
            raise BrmspyError(f"{node} needs numbers, or the levels of an ordered Categorical.")
        return Evaluator(ranks).chain(Chain((Name("left"), Name("right")), node.operators))

    def _trained_levels(self, node: Expression) -> tuple[str, ...]:
        """Empty for numbers, and where a saved recipe does not record them."""
        if not isinstance(value := self.value(node), Factor):
            return ()
        if isinstance(node, Name):
            return self.recipe.types[node.name].levels
        key = f"compared levels of {node}"
        return self.remember(key, lambda: value.levels) if self.learning else self.recipe.learned.get(key, ())

    def _among_levels(self, operand: Expression, labels: Iterable[str], node: Expression) -> tuple[str, ...]:
        """The labels as the operand spells them. A level that is new would pass for any other: refuse it."""
        factor = self.factor(operand)
        levels = self._trained_levels(operand) or factor.levels
        if not self.learning and (factor.codes >= 0).any():
            known_codes(self.recipe, operand, factor[factor.codes >= 0], levels)
        labels = tuple(
            _TWINS[label] if label not in levels and _TWINS.get(label) in levels else label
            for label in labels
        )
        if self.learning and (unknown := [label for label in labels if label not in levels]):
            raise BrmspyError(
                f"In {node}, {unknown[0]!r} is not among the values {listing(levels)}."
                f"{did_you_mean(unknown[0], levels)}"
            )
        return labels

    def call(self, node: Call) -> Any:
        name = node.function
        if name in self.functions:
            return call_supplied(self, node)
        if name in TRANSFORMS:
            return TRANSFORMS[name](self, node)
        if name in (*_WHOLE_TERMS, *KINDS):
            raise BrmspyError(
                f"{node} must be a term of the formula, not part of another call or the response."
            )
        if name in _UNSUPPORTED:
            raise BrmspyError(f"{node} is not supported as a predictor. {_UNSUPPORTED[name]}".strip())
        return super().call(node)

    def function_names(self) -> Iterable[str]:
        return [*super().function_names(), *TRANSFORMS, *_WHOLE_TERMS, *KINDS]

    def argument(self, node: Expression) -> Any:
        value = super().argument(node)
        if isinstance(value, Factor):
            return value.labels()
        if isinstance(value, np.ndarray):
            return value.astype(bool if value.dtype.kind == "b" else float)
        return value

    def from_array(self, values: np.ndarray, node: Expression) -> Column:
        column, missing = read_column(pd.Series(values), str(node))
        if isinstance(column, Factor):
            self.refuse(missing, node, "is missing")
        return with_gaps(column, missing)


def _scale(variables: Variables, call: Call) -> FloatArray:
    arguments = bind(call, ("x", "center", "scale") if call.function == "scale" else ("x",))
    x = variables.vector(arguments["x"])

    def setting(name: str, default: bool) -> bool | float:
        value = variables.value(arguments.get(name, Constant(default)))
        if isinstance(value, str | Factor) or np.ndim(value):
            raise BrmspyError(f"In {call}, {name} must be TRUE, FALSE or one number.")
        return value if isinstance(value, bool) else float(value)

    def learn() -> tuple[float, float]:
        centre, scale = setting("center", True), setting("scale", call.function == "scale")
        centre = float(x.mean()) if centre is True else float(centre)
        if scale is True and np.all(x == x[0]):
            raise BrmspyError(
                f"{call} cannot be computed: {arguments['x']} is {x[0]:g} in every row. Remove it."
            )
        spread = float(np.sqrt(np.sum((x - centre) ** 2) / (len(x) - 1)))
        return centre, spread if scale is True else 1.0 if scale is False else scale

    centre, scale = variables.remember(str(call), learn)
    return (x - centre) / scale


def _poly(variables: Variables, call: Call) -> FloatArray:
    arguments = bind(call, ("x", "degree", "raw"))
    x, degree = variables.vector(arguments["x"]), option(call, arguments, "degree", 1)
    if not 1 <= degree <= MAX_DEGREE:
        raise BrmspyError(f"In {call}, the degree must be from 1 to {MAX_DEGREE}. For a free curve use s().")
    if option(call, arguments, "raw", False):
        return x[:, None] ** np.arange(1, degree + 1)

    def learn() -> Polynomials:
        if (distinct := len(pd.unique(x))) <= degree:
            raise BrmspyError(
                f"{call} needs over {degree} different values, but has {distinct}. Lower the degree."
            )
        return Polynomials.learn(x, degree)

    return variables.remember(str(call), learn).at(x)


def _spline(variables: Variables, call: Call) -> FloatArray:
    x = variables.vector(spline_arguments(call)["x"])
    return variables.remember(str(call), lambda: learn_spline(call, x, variables.number)).at(x)


def _statistic(function: Callable[[FloatArray], Any], variables: Variables, call: Call) -> float:
    """A summary of the training rows, so that `I(x - mean(x))` keeps its meaning on new data."""
    if len(call.arguments) > 1:
        fix = f" To compare row by row, write p{call.function}()." * (call.function in ("min", "max"))
        raise BrmspyError(f"{call} has too many arguments: {call.function}() summarises one column.{fix}")
    argument = bind(call, ("x", "na.rm"))["x"]
    return variables.remember(str(call), lambda: float(function(variables.vector(argument))))


def _sd(x: FloatArray) -> float:
    return np.sqrt(np.sum((x - x.mean()) ** 2) / (len(x) - 1))


def listed_labels(variables: Variables, node: Expression) -> tuple[str, ...]:
    """The labels in `c("a", "b")`, or one label alone."""
    items = node.arguments if isinstance(node, Call) and node.function == "c" else (node,)
    values = [variables.value(item) for item in items]
    if not values or any(isinstance(value, Factor) or np.ndim(value) for value in values):
        raise BrmspyError(f'{node} must list values, as in c("a", "b").')
    return tuple(dict.fromkeys(label_of(np.asarray(value).item()) for value in values))


def _factor(variables: Variables, call: Call) -> Factor:
    arguments = bind(call, ("x", "levels", "ordered"))
    factor = variables.factor(arguments["x"])
    ordered = option(call, arguments, "ordered", factor.ordered or call.function == "ordered")
    if "levels" in arguments:
        levels = listed_labels(variables, arguments["levels"])
        if unlisted := [level for level in factor.present() if level not in levels]:
            raise BrmspyError(f"{call} does not list {listing(unlisted)}. Add them, or drop their rows.")
    else:
        levels = tuple(dict.fromkeys(variables.remember(str(call), lambda: factor.levels) + factor.levels))
    return replace(factor.with_levels(levels), ordered=ordered, origin="declared")


def _relevel(variables: Variables, call: Call) -> Factor:
    arguments = bind(call, ("x", "ref"), required=2)
    factor, reference = variables.factor(arguments["x"]), listed_labels(variables, arguments["ref"])[0]
    if variables.learning:
        _check_reference(call, arguments["ref"], reference, factor.present())
    return factor.with_levels(tuple(dict.fromkeys((reference, *factor.levels))))


def _check_reference(call: Call, written: Expression, reference: str, levels: tuple[str, ...]) -> None:
    if reference not in levels:
        raise BrmspyError(f"In {call}, {reference!r} is not among the levels {listing(levels)}.")
    by_position = {str(position): level for position, level in enumerate(levels, start=1)}
    if str(written) == reference and (other := by_position.get(reference, reference)) != reference:
        raise BrmspyError(
            f"In {call}, {written} may be the level {reference!r} or, as in R, the position of the level "
            f"{other!r}. Put the level in quotes."
        )


def _as_numeric(variables: Variables, call: Call) -> FloatArray:
    """A factor is refused: R would give its codes, where the numbers in its labels are as often meant."""
    return variables.number(bind(call, ("x",))["x"])


def _if_else(variables: Variables, call: Call) -> Any:
    arguments = bind(call, ("test", "yes", "no"), required=3)
    test, branches = variables.vector(arguments["test"]) != 0, (arguments["yes"], arguments["no"])
    if not any(isinstance(variables.value(branch), str | Factor) for branch in branches):
        yes, no = (variables.number(branch) for branch in branches)
        return np.where(test, yes, no)
    yes, no = (variables.factor(branch).labels() for branch in branches)
    return variables.from_array(np.where(test, yes, no), call)


TRANSFORMS: dict[str, Callable[[Variables, Call], Any]] = {
    "scale": _scale, "center": _scale, "poly": _poly, "ifelse": _if_else, "as.numeric": _as_numeric,
    "factor": _factor, "as.factor": _factor, "ordered": _factor, "relevel": _relevel,
    "bs": _spline, "ns": _spline,
    "mean": partial(_statistic, np.mean), "median": partial(_statistic, np.median),
    "sd": partial(_statistic, _sd), "min": partial(_statistic, np.min), "max": partial(_statistic, np.max),
}  # fmt: skip


def call_supplied(variables: Variables, node: Call) -> Column:
    result = variables.call_users(node)
    if result.ndim not in (1, 2) or len(result) != len(variables.table) or not result.size:
        raise BrmspyError(f"{node} must give one value, or one row of numbers, for each row of the data.")
    if result.ndim == 2 and result.dtype.kind not in "fiub":
        raise BrmspyError(f"{node} gives a matrix, which must hold numbers.")
    is_rowwise = variables.remember(f"{node} is rowwise", lambda: _is_rowwise(variables, node, result))
    if not is_rowwise and not variables.learning:
        raise BrmspyError(
            f"The value of {node} in a row depends on the other rows, so it would mean something else "
            "on new data. Compute it as a column before fitting, or use scale() or mean()."
        )
    return result.astype(float) if result.ndim == 2 else variables.from_array(result, node)


def _is_rowwise(variables: Variables, node: Call, result: np.ndarray) -> bool:
    """Tried on a few rows out of order, and on the extreme rows alone."""
    trials = [np.unique(np.linspace(0, len(result) - 1, 4, dtype=int))[:0:-1]]
    if result.dtype.kind in "fiub" and result.ndim == 1:
        trials += [np.full(2, result.argmin()), np.full(2, result.argmax())]
    return all(_repeats(variables, node, result, rows) for rows in trials)


def _repeats(variables: Variables, node: Call, result: np.ndarray, rows: IntArray) -> bool:
    columns = {name: variables.values[name][rows] for name in names_in(node)}
    table = DataTable(columns, variables.table.index[rows], rows)
    few = type(variables)(table, variables.recipe, variables.functions, False)
    try:
        again = few.call_users(node)
    except BrmspyError:
        return False
    if again.shape != result[rows].shape or result.dtype.kind != "f":
        return np.array_equal(again, result[rows])
    return np.allclose(again, result[rows], rtol=1e-9, atol=1e-12 * np.abs(result).max(), equal_nan=True)
