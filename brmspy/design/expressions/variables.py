"""The value of each expression on a table, learning from it or following the recipe."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design.data.cleaning import Table, with_gaps
from brmspy.design.data.columns import read_column
from brmspy.design.data.factors import Column, Factor, as_factor, label_of
from brmspy.design.data.slips import conversion_advice
from brmspy.design.expressions.levels import known_codes, refuse_respelled
from brmspy.design.expressions.supplied import call_supplied
from brmspy.design.expressions.transforms import TRANSFORMS, listed_labels
from brmspy.design.limits import MAX_MAGNITUDE
from brmspy.design.recipe import Recipe
from brmspy.design.terms.special import KINDS
from brmspy.errors import BrmspyError, did_you_mean, listing
from brmspy.formula import (
    RESPONSE_TERMS,
    Call,
    Chain,
    Evaluator,
    Expression,
    Functions,
    Name,
    Unary,
    names_in,
)
from brmspy.formula.nodes import is_chain

Learned = TypeVar("Learned")

_FLOAT32_ERROR = 2.0**-22
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_CONDITIONS = (*_COMPARISONS, "&", "|")
_TWINS = {"TRUE": "1", "1": "TRUE", "FALSE": "0", "0": "FALSE"}
_WHOLE_TERMS = ("col", "offset")
_UNSUPPORTED = {
    **dict.fromkeys(
        ("t2", "te", "ti", "gp", "bs", "ns"), "For a smooth of one predictor use s(x) or s(x, by = f)."
    ),
    **dict.fromkeys(("me", "mi", "cs", "mm", "mmc", "ar", "ma", "arma", "car", "sar", "cosy", "unstr"), ""),
    **dict.fromkeys(RESPONSE_TERMS, "It goes before the '~', as in y | se(s) ~ x."),
    "C": "Write factor(x), and choose its coding with contrasts=.",
    "gr": "It goes after the bar of a group term, as in (1 | gr(g)).",
}


class Variables(Evaluator):
    def __init__(self, table: Table, recipe: Recipe, functions: Functions | None, learning: bool) -> None:
        super().__init__(table.columns, functions)
        self.table, self.recipe, self.learning = table, recipe, learning
        self._computed: dict[str, Any] = {}

    def remember(self, key: str, learn: Callable[[], Learned]) -> Learned:
        if self.learning and key not in self.recipe.learned:
            self.recipe.learned[key] = learn()
        return self.recipe.learned[key]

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
                refuse_respelled(self, side, factor.present(), self._trained_levels(side) or factor.levels)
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
            known_codes(self, operand, factor[factor.codes >= 0], levels)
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
