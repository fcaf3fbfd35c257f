"""Response terms: `trials()`, `weights()`, `se()`, `cens()` and `trunc()`."""

from dataclasses import replace

import numpy as np

from brmspy.design.expressions.variables import Variables
from brmspy.design.records import INTERVAL_CENSORED, LEFT_CENSORED, OBSERVED, RIGHT_CENSORED, Observations
from brmspy.errors import BrmspyError
from brmspy.formula import RESPONSE_TERMS, Call, Expression, bind, option

Arguments = dict[str, Expression]

_CENSORING = {
    **dict.fromkeys(("none", "0", "false"), OBSERVED),
    **dict.fromkeys(("right", "1", "true"), RIGHT_CENSORED),
    **dict.fromkeys(("left", "-1"), LEFT_CENSORED),
    **dict.fromkeys(("interval", "2"), INTERVAL_CENSORED),
}
_UNKNOWN = 9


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
        interval & ~(np.isfinite(end) & (end > observations.y)),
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


_READERS = {"trials": _trials, "weights": _weights, "se": _se, "cens": _cens, "trunc": _trunc}
