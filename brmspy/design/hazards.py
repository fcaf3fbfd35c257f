"""The response term `bhaz()`: the knots of a Cox model's baseline hazard, and its strata."""

from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.design.newdata import known_codes
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError
from brmspy.formula import RESPONSE_TERMS, Call, Expression, bind, is_call, option

MAX_SPLINES = 50
MARGIN = 1 / 50
"""Of the times' range, by which the boundary knots lie outside it, as in brms."""


def read_baseline(
    variables: Variables, observations: Observations, call: Call, response: str
) -> Observations:
    """After `cens()` and `trunc()`, whose times it must cover."""
    y, arguments = observations.y, bind(call, RESPONSE_TERMS["bhaz"], 0)
    ends = y if observations.interval_end is None else observations.interval_end
    knots = variables.remember(f"knots of {response}", lambda: _knots(variables, call, arguments, y, ends))
    if observations.upper is not None:
        ends = np.maximum(ends, np.where(np.isfinite(observations.upper), observations.upper, 0))
    is_event = np.ones(len(y), bool) if observations.censoring is None else observations.censoring <= 0
    if (outside := (ends > knots[-1]) | (is_event & (y >= 0) & (y < knots[0]))).any():
        raise BrmspyError(
            f"The baseline hazard of {response!r} is known only from {knots[0]:g} to {knots[-1]:g}, but a "
            f"time or a bound lies outside that in {variables.table.name_rows(outside)}. Drop those rows, or "
            "fit a wider range with bhaz(Boundary.knots = c(a, b))."
        )
    if "gr" not in arguments:
        return replace(observations, knots=knots, stratum=np.zeros(len(y), dtype=np.int64))
    node, factor = arguments["gr"], variables.factor(arguments["gr"])
    strata = variables.remember(f"strata of {response}", factor.present)
    codes = known_codes(variables.recipe, node, factor, strata)
    return replace(observations, knots=knots, strata=strata, stratum=codes)


def _knots(
    variables: Variables, call: Call, arguments: dict[str, Expression], y: FloatArray, ends: FloatArray
) -> tuple[float, ...]:
    """With each boundary knot repeated. By default the inner ones are at the quantiles of the times."""

    def given(name: str) -> FloatArray:
        node = arguments[name]
        parts = node.arguments if isinstance(node, Call) and is_call(node, "c") else (node,)
        return np.unique([variables.vector(part) for part in parts])

    degree, size = option(call, arguments, "degree", 3), option(call, arguments, "df", 5)
    margin = MARGIN * (ends.max() - y.min())
    boundary = np.array([max(y.min() - margin, 0), ends.max() + margin])
    if "Boundary.knots" in arguments:
        boundary = given("Boundary.knots")
    if "knots" in arguments:
        size = len(given("knots")) + degree + 1
    if (
        not 0 <= degree < size
        or not 2 <= size <= MAX_SPLINES
        or not option(call, arguments, "intercept", True)
    ):
        raise BrmspyError(
            f"In {call}, df must be from 2 to {MAX_SPLINES} and above the degree, which is 3 by default; and "
            "the splines must keep their intercept."
        )
    shares = np.linspace(0, 1, size - degree + 1)[1:-1]
    inner = given("knots") if "knots" in arguments else np.quantile(y, shares)
    if "knots" not in arguments and (np.diff(np.r_[boundary[0], inner, boundary[-1]]) <= 0).any():
        inner = np.quantile(np.unique(y), shares)  # Tied times would repeat a knot.
    if len(boundary) != 2 or boundary[0] < 0 or (np.diff(np.r_[boundary[0], inner, boundary[1]]) <= 0).any():
        raise BrmspyError(
            f"{call} needs times that vary, two boundary knots of 0 or more, and other knots between those."
        )
    return tuple(np.r_[[boundary[0]] * (degree + 1), inner, [boundary[1]] * (degree + 1)].tolist())
