"""Exact random draws from any truncated family, however little mass its bounds hold."""

import numpy as np
from numpy.random import Generator

from brmspy.arrays import FloatArray, IntArray
from brmspy.families.distribution import Distribution
from brmspy.families.intervals import Interval, log_mass_between
from brmspy.families.parameters import Parameters
from brmspy.families.special import LOG_HALF

_REJECTION_ROUNDS = 30
_LARGEST = 1e100


def sample_truncated(
    distribution: Distribution, bounds: Interval, p: Parameters, shape: tuple[int, ...], rng: Generator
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
    distribution: Distribution, lower: FloatArray, upper: FloatArray, p: Parameters, uniform: FloatArray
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
            draws[chosen] = _bisect(distribution, *ends, p.entries(chosen), target[chosen], side)
    return draws


def _bisect(
    distribution: Distribution,
    lower: FloatArray,
    upper: FloatArray,
    p: Parameters,
    target: FloatArray,
    upper_tail: bool,
) -> FloatArray:
    """The smallest value at which the log tail passes `target`."""
    support, counts = distribution.support, distribution.kind == "count"
    end = p["trials"] if "trials" in p.values else min(support.upper, 2.0**52 if counts else _LARGEST)
    lower, upper = np.maximum(lower, max(support.lower, -_LARGEST) - counts), np.minimum(upper, end)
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
