"""Censoring and truncation, both as the event lower < Y <= upper; and exact draws within such bounds."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.encoded import INTERVAL_CENSORED, LEFT_CENSORED, OBSERVED, Observations
from brmspy.families.distribution import Distribution
from brmspy.families.parameters import FamilyParameters
from brmspy.families.special import LOG_HALF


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
    elif 0 in distribution.point_masses:
        lower = np.where(lower == 0, -np.finfo(float).tiny, lower)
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
    distribution: Distribution, lower: FloatArray, upper: FloatArray, p: FamilyParameters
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


_REJECTION_ROUNDS = 30
_LARGEST = 1e100


def sample_truncated(
    distribution: Distribution, bounds: Interval, p: FamilyParameters, shape: tuple[int, ...], rng: Generator
) -> FloatArray:
    """Rejection settles most entries cheaply; the distribution function is inverted for the rest."""
    draws = np.empty(int(np.prod(shape)))
    lower, upper = (np.broadcast_to(end, shape).ravel() for end in bounds)
    pending, p = np.arange(draws.size), p.entries(np.ones(shape, dtype=bool))
    for _ in range(_REJECTION_ROUNDS):
        draws[pending] = proposed = distribution.sample(rng, p, pending.shape)
        rejected = (proposed <= lower) | (proposed > upper)
        if not rejected.any():
            return draws.reshape(shape)
        pending, lower, upper, p = pending[rejected], lower[rejected], upper[rejected], p.entries(rejected)
    draws[pending] = _invert(distribution, lower, upper, p, rng.random(pending.shape))
    return draws.reshape(shape)


def _invert(
    distribution: Distribution, lower: FloatArray, upper: FloatArray, p: FamilyParameters, uniform: FloatArray
) -> FloatArray:
    endless = np.full(lower.shape, np.inf)
    log_mass = log_mass_between(distribution, lower, upper, p)
    below = np.where(lower == -np.inf, lower, log_mass_between(distribution, -endless, lower, p))
    above = np.where(upper == np.inf, -upper, log_mass_between(distribution, upper, endless, p))
    from_above = below > LOG_HALF
    target = np.logaddexp(np.where(from_above, above, below), np.log1p(-uniform) + log_mass)
    draws = np.empty(lower.shape)
    for side in (False, True):
        if (chosen := from_above == side).any():
            ends = lower[chosen], upper[chosen]
            draws[chosen] = bisect_tail(distribution, *ends, p.entries(chosen), target[chosen], side)
    return draws


def bisect_tail(
    distribution: Distribution,
    lower: FloatArray,
    upper: FloatArray,
    p: FamilyParameters,
    target: FloatArray,
    upper_tail: bool,
) -> FloatArray:
    """The smallest value at which the log tail passes `target`."""
    support, counts = distribution.support, distribution.kind == "count"
    end = p["trials"] if "trials" in p.values else min(support.upper, 2.0**52 if counts else _LARGEST)
    least = max(support.lower, -_LARGEST)
    excluded = (
        least - 1 if counts else np.nextafter(least, -np.inf) if least in distribution.point_masses else least
    )
    lower, upper = np.maximum(lower, excluded), np.minimum(upper, end)
    # Floats are bisected by rank, which needs no bracket and ends in 64 steps at any scale.
    low, high = (x.astype(np.int64) if counts else _mirror(x.view(np.int64)) for x in (lower, upper))

    def value(rank: IntArray) -> FloatArray:
        return rank.astype(float) if counts else _mirror(rank).view(float)

    while (unsettled := low + 1 < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        tail = distribution.log_tail(value(middle), p, upper_tail)
        passed = tail < target if upper_tail else tail >= target
        low, high = np.where(unsettled & ~passed, middle, low), np.where(unsettled & passed, middle, high)
    return value(high)


def _mirror(bits: IntArray) -> IntArray:
    """Turn floats' bit patterns into integers in the same order, and back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
