"""Whether a response and its terms suit a family."""

from typing import Any

import numpy as np

from brmspy.arrays import BoolArray
from brmspy.design.records import Observations
from brmspy.display import counted
from brmspy.errors import BrmspyError
from brmspy.families.distribution import Distribution
from brmspy.families.intervals import (
    Interval,
    censored_rows,
    censoring_interval,
    is_truncated,
    support_end,
    truncation_interval,
)


def check_observations(distribution: Distribution, observations: Observations, label: str) -> None:
    _check_terms(distribution, observations, label)
    _check_support(distribution, observations, label)
    if is_truncated(observations):
        _check_bounds(distribution, observations, label)
    if observations.censoring is not None:
        _check_censoring(distribution, observations, label)


def _check_terms(distribution: Distribution, observations: Observations, label: str) -> None:
    used = {
        "trials": observations.trials is not None,
        "weights": observations.weights is not None,
        "se": observations.se is not None,
        "cens": observations.censoring is not None,
        "trunc": is_truncated(observations),
    }
    for term in used:
        if used[term] and term not in distribution.terms:
            allowed = ", ".join(f"{name}()" for name in distribution.terms)
            advice = "use family='binomial'" if term == "trials" else "choose another family"
            raise BrmspyError(
                f"The {distribution.name} family of {label!r} does not take {term}(); it takes {allowed}. "
                f"Remove the term, or {advice}."
            )
    if "trials" in distribution.terms and not used["trials"]:
        raise BrmspyError(
            f"The {distribution.name} family needs the number of trials: write '{label} | trials(n) ~ ...', "
            "where n is a column or a number. For one yes-or-no outcome a row, use family='bernoulli'."
        )


def _refuse(wrong: Any, observations: Observations, problem: str, advice: str) -> None:
    """A response that was not supplied, as in new data, is never wrong."""
    values = observations.y[wrong & ~np.isnan(observations.y)]
    if values.size:
        examples = ", ".join(f"{value:.10g}" for value in np.unique(values)[:3])
        raise BrmspyError(
            f"{problem} in {counted(values.size, 'row')} (such as {examples}). {advice}".strip()
        )


def _check_support(distribution: Distribution, observations: Observations, label: str) -> None:
    y, support = observations.y, distribution.support
    possible = support.contains(y) | (censored_rows(observations) & (y == support.lower))
    if distribution.kind != "real":
        possible &= y == np.floor(y)
    problem = f"For the {distribution.name} family, {label!r} must be {support.description}, but it is not"
    _refuse(~possible, observations, problem, support.advice)
    if observations.trials is not None:
        advice = "trials() takes the total of successes and failures."
        _refuse(y > observations.trials, observations, f"{label!r} exceeds its number of trials", advice)


def _check_bounds(distribution: Distribution, observations: Observations, label: str) -> None:
    if _is_empty(distribution, observations, truncation_interval(distribution, observations)).any():
        raise BrmspyError(f"The bounds of {label!r} leave no room for any value. Widen them in trunc().")


def _is_empty(distribution: Distribution, observations: Observations, interval: Interval) -> BoolArray:
    lower, upper = interval
    is_below_support = (upper <= distribution.support.lower) & ~distribution.support.contains(upper)
    return is_below_support | (lower >= np.minimum(upper, support_end(distribution, observations)))


def _check_censoring(distribution: Distribution, observations: Observations, label: str) -> None:
    empty = _is_empty(distribution, observations, censoring_interval(distribution, observations))
    _refuse(
        censored_rows(observations) & empty,
        observations,
        f"The censoring of {label!r} leaves no possible value",
        "A right-censored value is above the one given, a left-censored one is at most that, and an interval "
        "runs from above it up to its end. Correct those rows' codes in cens().",
    )
