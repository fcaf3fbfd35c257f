"""R's `bs()` and `ns()`: splines as plain columns, with knots that are learned from the training data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.splines import Piecewise, regression_spline
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Expression, bind, option

Evaluate = Callable[[Expression], Any]

MAX_COLUMNS, MAX_DEGREE = 200, 10


def spline_arguments(call: Call) -> dict[str, Expression]:
    return bind(
        call, ("x", "df", "knots", *["degree"] * (call.function == "bs"), "intercept", "Boundary.knots")
    )


def learn_spline(call: Call, x: FloatArray, number: Evaluate) -> Piecewise:
    given, is_natural = spline_arguments(call), call.function == "ns"
    degree, has_intercept = option(call, given, "degree", 3), option(call, given, "intercept", False)
    least = (1 if is_natural else degree) + has_intercept
    df = option(call, given, "df", least)
    if not 1 <= degree <= MAX_DEGREE:
        raise BrmspyError(f"In {call}, the degree must be from 1 to {MAX_DEGREE}.")
    if not least <= df <= MAX_COLUMNS:
        raise BrmspyError(f"In {call}, df must be from {least} to {MAX_COLUMNS}.")

    ends = np.array([x.min(), x.max()])
    if "Boundary.knots" in given:
        ends = _numbers(number, given["Boundary.knots"])
    inside = x[(x >= ends[0]) & (x <= ends[-1])]
    if len(ends) != 2 or not ends[0] < ends[1] or not inside.size:
        raise BrmspyError(f"{call} needs two different boundary knots, with values between them.")
    if "knots" in given:
        inner = _numbers(number, given["knots"])
    else:
        inner = np.quantile(inside, np.linspace(0, 1, df - least + 2)[1:-1])
        inner = _off_the_ends(inner, ends)
    if not np.all((inner > ends[0]) & (inner < ends[1])):
        raise BrmspyError(
            f"The knots of {call} must lie between {ends[0]:g} and {ends[1]:g}. Lower df, or give others."
        )
    return regression_spline(inner, ends, degree, has_intercept, is_natural)


def _off_the_ends(inner: FloatArray, ends: FloatArray) -> FloatArray:
    """As in R, quantiles that ties put on a boundary move an eighth of the way to the next knot."""
    between = inner[(inner > ends[0]) & (inner < ends[1])]
    if not between.size:
        return inner
    return np.asarray(np.clip(inner, *(ends + (between[[0, -1]] - ends) / 8)))


def _numbers(number: Evaluate, node: Expression) -> FloatArray:
    items = node.arguments if isinstance(node, Call) and node.function == "c" else (node,)
    values = [number(item) for item in items]
    if not values or any(np.ndim(each) or not np.isfinite(each) for each in values):
        raise BrmspyError(f"{node} must list numbers, as in c(1, 2.5).")
    return np.sort(np.array(values, dtype=float))
