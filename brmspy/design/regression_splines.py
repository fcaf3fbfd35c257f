"""R's `bs()` and `ns()`: splines as plain columns, with knots that are learned from the training data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.splines import Piecewise, regression_spline
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Expression, bind, option

if TYPE_CHECKING:
    from brmspy.design.variables import Variables

MAX_COLUMNS, MAX_DEGREE = 200, 10


def spline_columns(variables: Variables, call: Call) -> FloatArray:
    is_natural = call.function == "ns"
    given = bind(call, ("x", "df", "knots", *["degree"] * (not is_natural), "intercept", "Boundary.knots"))
    x, degree = variables.vector(given["x"]), option(call, given, "degree", 3)
    has_intercept = option(call, given, "intercept", False)
    least = (1 if is_natural else degree) + has_intercept
    df = option(call, given, "df", least)
    if not 1 <= degree <= MAX_DEGREE:
        raise BrmspyError(f"In {call}, the degree must be from 1 to {MAX_DEGREE}.")
    if not least <= df <= MAX_COLUMNS:
        raise BrmspyError(f"In {call}, df must be from {least} to {MAX_COLUMNS}.")

    def learn() -> Piecewise:
        ends = np.array([x.min(), x.max()])
        if "Boundary.knots" in given:
            ends = _numbers(variables, given["Boundary.knots"])
        inside = x[(x >= ends[0]) & (x <= ends[-1])]
        if len(ends) != 2 or not ends[0] < ends[1] or not inside.size:
            raise BrmspyError(f"{call} needs two different boundary knots, with values between them.")
        if "knots" in given:
            inner = _numbers(variables, given["knots"])
        else:
            inner = np.quantile(inside, np.linspace(0, 1, df - least + 2)[1:-1])
            inner = _off_the_ends(inner, ends)
        if not np.all((inner > ends[0]) & (inner < ends[1])):
            raise BrmspyError(
                f"The knots of {call} must lie between {ends[0]:g} and {ends[1]:g}. Lower df, or give others."
            )
        return regression_spline(inner, ends, degree, has_intercept, is_natural)

    return variables.remember(str(call), learn).at(x)


def _off_the_ends(inner: FloatArray, ends: FloatArray) -> FloatArray:
    """As in R, quantiles that ties put on a boundary move an eighth of the way to the next knot."""
    between = inner[(inner > ends[0]) & (inner < ends[1])]
    if not between.size:
        return inner
    return np.asarray(np.clip(inner, *(ends + (between[[0, -1]] - ends) / 8)))


def _numbers(variables: Variables, node: Expression) -> FloatArray:
    items = node.arguments if isinstance(node, Call) and node.function == "c" else (node,)
    values = [variables.number(item) for item in items]
    if not values or any(np.ndim(each) or not np.isfinite(each) for each in values):
        raise BrmspyError(f"{node} must list numbers, as in c(1, 2.5).")
    return np.sort(np.array(values, dtype=float))
