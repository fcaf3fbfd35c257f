"""The log Jacobian of a transformed response, which puts `log(rt)` and `rt` on one scale."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.expressions.variables import Variables
from brmspy.errors import BrmspyError
from brmspy.formula import Call, Chain, Expression, Name, names_in, unwrap, walk

_STEPPED = {
    "floor",
    "ceiling",
    "round",
    "sign",
    "%%",
    "%/%",
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "%in%",
    "&",
    "|",
}
_RELATIVE_STEPS = 10.0 ** -np.arange(2, 11)
_SEARCH_STEPS = 120


def log_jacobian(variables: Variables, node: Expression) -> tuple[str, FloatArray] | None:
    """None unless the response is a strictly monotone, differentiable function of one numeric column."""
    names = names_in(node)
    if len(names) != 1 or variables.recipe.types[names[0]].kind == "factor" or _has_steps(node):
        return None
    x = variables.vector(Name(names[0]))
    if isinstance(unwrap(node), Name):
        return names[0], np.zeros(len(x))
    transform = partial(_transformed, variables, node)
    try:
        slope, y = _derivative(transform, x), transform(x)
    except BrmspyError:
        return None
    direction = np.sign(slope[0])
    if not np.all(np.isfinite(slope) & (slope * direction > 0)):
        return None
    rise = direction * np.diff(y[np.argsort(x)])
    return (names[0], np.log(np.abs(slope))) if np.all(rise >= -1e-12 * np.abs(y).max()) else None


def untransformed_reach(variables: Variables, node: Expression, reach: FloatArray) -> FloatArray:
    """How far the column moves when a response with a Jacobian moves by `reach`, which may be infinite."""
    if isinstance(unwrap(node), Name):
        return reach
    x, transform = variables.vector(Name(names_in(node)[0])), partial(_transformed, variables, node)
    slope, is_interval = _derivative(transform, x), np.isfinite(reach) & (reach != 0)
    if not is_interval.any():
        return reach * np.sign(slope)
    widths = np.where(is_interval, reach, 0)
    return np.where(is_interval, _climb(transform, x, widths, widths / slope) - x, reach * np.sign(slope))


def _climb(
    function: Callable[[FloatArray], FloatArray], x: FloatArray, rise: FloatArray, step: FloatArray
) -> FloatArray:
    """Where the function has risen by `rise`. Steps double until one passes that, or a pole, then halve."""
    height = function(x)
    goal, has_passed = height + rise, np.zeros(len(x), bool)
    with np.errstate(all="ignore"):
        for _ in range(_SEARCH_STEPS):
            tried = function(x + step)
            is_short = (height <= tried) & (tried <= goal)
            x, height = np.where(is_short, x + step, x), np.where(is_short, tried, height)
            has_passed |= ~is_short
            step = step * np.where(has_passed, 0.5, 2)
    return x


def _transformed(variables: Variables, node: Expression, values: FloatArray) -> FloatArray:
    table = replace(variables.table, columns={names_in(node)[0]: values})
    return Variables(table, variables.recipe, variables.functions, False).vector(node, finite=False)


def _has_steps(node: Expression) -> bool:
    return any(
        (isinstance(part, Call) and part.function in _STEPPED)
        or (isinstance(part, Chain) and not _STEPPED.isdisjoint(part.operators))
        for part in walk(node)
    )


def _derivative(function: Callable[[FloatArray], FloatArray], x: FloatArray) -> FloatArray:
    """Central differences over shrinking steps, which also serves a user's own function.

    Each row takes the extrapolated estimate where successive steps agree best, so a nearby pole, as in
    log(rt - 199), does no harm. Rows with no such agreement are NaN.
    """
    size = np.where(x == 0, np.abs(x).mean() or 1.0, np.abs(x))
    best, least_error = np.full(len(x), np.nan), np.full(len(x), 1e-4)
    previous = np.full(len(x), np.nan)
    with np.errstate(all="ignore"):
        for relative in _RELATIVE_STEPS:
            above, below = x + relative * size, x - relative * size
            estimate = (function(above) - function(below)) / (above - below)
            error = np.abs(estimate / previous - 1)
            better = error < least_error
            best = np.where(better, estimate + (estimate - previous) / 99, best)
            least_error, previous = np.where(better, error, least_error), estimate
            if least_error.max() < 1e-6:
                break
    return best
