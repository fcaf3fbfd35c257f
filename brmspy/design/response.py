"""The left-hand side of a formula: its values, its terms such as `trials()`, and its log Jacobian."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.design.encoded import (
    INTERVAL_CENSORED,
    LEFT_CENSORED,
    OBSERVED,
    RIGHT_CENSORED,
    Observations,
    ResponseKind,
)
from brmspy.design.factors import Factor
from brmspy.design.newdata import known_codes
from brmspy.design.ordinal import check_categories
from brmspy.design.variables import Variables
from brmspy.errors import BrmspyError, listing
from brmspy.formula import RESPONSE_TERMS, Call, Chain, Expression, Name, bind, names_in, option, unwrap, walk

_ZERO_ONE, _FALSE_TRUE = ("0", "1"), ("FALSE", "TRUE")


def read_response(
    variables: Variables, node: Expression, kind: ResponseKind, observed: bool
) -> tuple[FloatArray, tuple[str, ...]]:
    categories: tuple[str, ...] = ()
    if kind not in ("real", "count"):
        categories = variables.remember(
            f"{kind} categories of {node}", lambda: _categories(variables, node, kind)
        )
    if not observed:
        return np.full(len(variables.table), np.nan), categories
    if not categories:
        return _numbers(variables, node, kind), categories
    return known_codes(variables.recipe, node, variables.factor(node), categories).astype(float), categories


def _numbers(variables: Variables, node: Expression, kind: ResponseKind) -> FloatArray:
    try:
        return variables.counts(node) if kind == "count" else variables.vector(node)
    except BrmspyError as error:
        if isinstance(variables.value(node), Factor):
            families = "For categories, use the bernoulli, cumulative or categorical family."
            raise BrmspyError(f"The response {error} {families}") from None
        raise


def _categories(variables: Variables, node: Expression, kind: ResponseKind) -> tuple[str, ...]:
    if kind == "binary":
        return _two_categories(variables.factor(node), node)
    categories = variables.factor(node).present()
    check_categories(node, categories)
    return categories


def _two_categories(factor: Factor, node: Expression) -> tuple[str, ...]:
    """The second is the event. A response that never varies is kept where it is clear which it is."""
    present = factor.present()
    if len(present) == 2 or (len(present) == 1 and len(factor.levels) == 2):
        return present if len(present) == 2 else factor.levels
    for pair in (_ZERO_ONE, _FALSE_TRUE):
        if set(present) <= set(pair):
            return pair
    fix = (
        "Code it as 0 and 1, so that it is clear whether that is the event."
        if len(present) == 1
        else "For successes out of n, write y | trials(n) with the binomial family; for more categories, "
        "use cumulative or categorical."
    )
    raise BrmspyError(
        f"A bernoulli response has two values, but {node} has {len(present)}: {listing(present)}. {fix}"
    )


Arguments = dict[str, Expression]

_CENSORING = {
    **dict.fromkeys(("none", "0", "false"), OBSERVED),
    **dict.fromkeys(("right", "1", "true"), RIGHT_CENSORED),
    **dict.fromkeys(("left", "-1"), LEFT_CENSORED),
    **dict.fromkeys(("interval", "2"), INTERVAL_CENSORED),
}
_UNKNOWN = 9
_DECISIONS = dict.fromkeys(("upper", "1", "true"), 1.0) | dict.fromkeys(("lower", "0", "false"), 0.0)


def add_term(variables: Variables, observations: Observations, call: Call) -> Observations:
    return _READERS[call.function](
        variables, observations, call, bind(call, RESPONSE_TERMS[call.function], 0)
    )


def _trials(
    variables: Variables, observations: Observations, call: Call, arguments: Arguments
) -> Observations:
    trials = variables.counts(arguments["x"])
    variables.refuse((trials < 0) | (trials != np.floor(trials)), call, "is not a whole number of 0 or more")
    return replace(observations, trials=trials)


def _weights(
    variables: Variables, observations: Observations, call: Call, arguments: Arguments
) -> Observations:
    weights, is_scaled = variables.vector(arguments["x"]), option(call, arguments, "scale", False)
    variables.refuse(weights < 0, call, "is negative")
    if variables.learning and not weights.any():
        raise BrmspyError(f"{call} is zero in every row, which leaves no data. Correct the weights.")
    if is_scaled:
        weights = weights / variables.remember(str(call), lambda: float(weights.mean()))
    return replace(observations, weights=weights)


def _se(variables: Variables, observations: Observations, call: Call, arguments: Arguments) -> Observations:
    se, adds = variables.vector(arguments["x"]), option(call, arguments, "sigma", False)
    variables.refuse(se < 0 if adds else se <= 0, call, "is not positive")
    return replace(observations, se=se, se_adds_to_sigma=adds)


def _cens(variables: Variables, observations: Observations, call: Call, arguments: Arguments) -> Observations:
    factor = variables.factor(arguments["x"])
    censoring = np.array([_CENSORING.get(level.lower(), _UNKNOWN) for level in factor.levels])[factor.codes]
    codes = "'none', 'right', 'left' or 'interval' (or 0, 1, -1 or 2)"
    variables.refuse(censoring == _UNKNOWN, call, f"is not one of {codes}")
    interval = censoring == INTERVAL_CENSORED
    if "y2" not in arguments:
        variables.refuse(interval, call, "needs the interval's upper end, as in cens(censored, y2),")
        return replace(observations, censoring=censoring)
    end = np.where(interval, variables.vector(arguments["y2"], finite=False), observations.y)
    variables.refuse(
        interval & (~np.isfinite(end) | (end <= observations.y)),  # Outside a subset, y is NaN.
        call,
        "has no finite upper end above the response",
    )
    return replace(observations, censoring=censoring, interval_end=end)


def _trunc(
    variables: Variables, observations: Observations, call: Call, arguments: Arguments
) -> Observations:
    lower, upper = (
        variables.vector(arguments[name], finite=False)
        if name in arguments
        else np.full(len(observations.y), absent)
        for name, absent in (("lb", -np.inf), ("ub", np.inf))
    )
    variables.refuse(~(lower < upper), call, "has no lower bound below its upper bound")
    variables.refuse((observations.y < lower) | (observations.y > upper), call, "excludes the response")
    has_lower, has_upper = variables.remember(
        str(call), lambda: (bool(np.isfinite(lower).any()), bool(np.isfinite(upper).any()))
    )
    return replace(
        observations,
        lower=lower if has_lower or np.isfinite(lower).any() else None,
        upper=upper if has_upper or np.isfinite(upper).any() else None,
    )


def _rate(variables: Variables, observations: Observations, call: Call, arguments: Arguments) -> Observations:
    exposure = variables.vector(arguments["denom"])
    variables.refuse(exposure <= 0, call, "is not positive")
    return replace(observations, exposure=exposure)


def _dec(variables: Variables, observations: Observations, call: Call, arguments: Arguments) -> Observations:
    factor = variables.factor(arguments["x"])
    decisions = np.array([_DECISIONS.get(level.lower(), np.nan) for level in factor.levels])[factor.codes]
    codes = "'upper' or 'lower' (or 1 or 0, or a test such as dec(answer == 'word'))"
    variables.refuse(np.isnan(decisions), call, f"is not {codes}")
    return replace(observations, decisions=decisions)


def _thres(
    variables: Variables, observations: Observations, call: Call, arguments: Arguments
) -> Observations:
    """It is read with an ordinal response. For any other it is only noted, so that the family refuses it."""
    return replace(observations, category_counts=observations.category_counts or (0,))


def _vint(variables: Variables, observations: Observations, call: Call, arguments: Arguments) -> Observations:
    columns = np.column_stack([variables.counts(arguments[key]) for key in sorted(arguments)])
    is_wrong = (columns != np.floor(columns)) | (np.abs(columns) >= 2**31)
    variables.refuse(is_wrong.any(axis=1), call, "is not a whole number that Stan can hold (use vreal)")
    return replace(observations, vint=columns)


def _vreal(
    variables: Variables, observations: Observations, call: Call, arguments: Arguments
) -> Observations:
    return replace(
        observations, vreal=np.column_stack([variables.vector(arguments[key]) for key in sorted(arguments)])
    )


_READERS = {
    "vint": _vint,
    "vreal": _vreal,
    "thres": _thres,
    "rate": _rate,
    "dec": _dec,
    "trials": _trials,
    "weights": _weights,
    "se": _se,
    "cens": _cens,
    "trunc": _trunc,
}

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
    ends = _climb(lambda at: np.sign(widths) * transform(at), x, abs(widths), widths / slope)
    return np.where(is_interval, ends - x, reach * np.sign(slope))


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
