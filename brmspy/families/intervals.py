"""Censoring and truncation, both as the event lower < Y <= upper.

An end that excludes nothing is infinite, so a finite end always cuts the support in two.
"""

from typing import Any, NamedTuple

import numpy as np

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design.records import INTERVAL_CENSORED, LEFT_CENSORED, OBSERVED, Observations
from brmspy.families.distribution import Distribution
from brmspy.families.parameters import Parameters


class Interval(NamedTuple):
    lower: FloatArray
    upper: FloatArray


def is_truncated(observations: Observations) -> bool:
    return observations.lower is not None or observations.upper is not None


def censored_rows(observations: Observations) -> BoolArray:
    if observations.censoring is None:
        return np.zeros(len(observations.y), dtype=bool)
    return observations.censoring != OBSERVED


def support_end(distribution: Distribution, observations: Observations) -> Any:
    return distribution.support.upper if observations.trials is None else observations.trials


def truncation_interval(distribution: Distribution, observations: Observations) -> Interval:
    """Both of the user's bounds are possible values."""
    everywhere = np.full(len(observations.y), np.inf)
    lower = -everywhere if observations.lower is None else observations.lower
    upper = everywhere if observations.upper is None else observations.upper
    lower = np.where(lower <= distribution.support.lower, -np.inf, lower)
    if distribution.kind == "count":
        lower = np.ceil(lower) - 1
    return _tidy(distribution, observations, lower, upper)


def censoring_interval(distribution: Distribution, observations: Observations) -> Interval:
    """Where each censored row's value lies, which is also within its truncation bounds."""
    y, censoring = observations.y, observations.censoring
    lower = np.where(censoring == LEFT_CENSORED, -np.inf, y)
    upper = np.where(censoring == LEFT_CENSORED, y, np.inf)
    if observations.interval_end is not None:
        upper = np.where(censoring == INTERVAL_CENSORED, observations.interval_end, upper)
    bounds = truncation_interval(distribution, observations)
    return _tidy(distribution, observations, np.maximum(lower, bounds.lower), np.minimum(upper, bounds.upper))


def _tidy(distribution: Distribution, observations: Observations, lower: Any, upper: Any) -> Interval:
    support = distribution.support
    if distribution.kind == "count":
        lower, upper = np.floor(lower), np.floor(upper)
    excludes_nothing = lower < support.lower if support.closed else lower <= support.lower
    return Interval(
        np.where(excludes_nothing, -np.inf, lower),
        np.where(upper >= support_end(distribution, observations), np.inf, upper),
    )


def log_mass_between(
    distribution: Distribution, lower: FloatArray, upper: FloatArray, p: Parameters
) -> FloatArray:
    """log P(lower < Y <= upper), for one pair of ends a row."""
    result = np.zeros(np.broadcast_shapes(p.shape, lower.shape))
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    if (rows := has_lower & ~has_upper).any():
        result[..., rows] = distribution.log_tail(lower[rows], p.rows(rows), upper=True)
    if (rows := has_upper & ~has_lower).any():
        result[..., rows] = distribution.log_tail(upper[rows], p.rows(rows), upper=False)
    if (rows := has_lower & has_upper).any():
        result[..., rows] = distribution.log_inner_mass(lower[rows], upper[rows], p.rows(rows))
    return result
