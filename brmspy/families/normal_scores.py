"""A response as a normal score, z = Phi^-1(F(y)), and back. A discrete value is an interval of z."""

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.families.catalogue.categories import codes_of, of_category
from brmspy.families.catalogue.ordinal import Cumulative, Ordinal
from brmspy.families.censoring import Interval, bisect_tail, log_mass_between
from brmspy.families.distribution import Distribution
from brmspy.families.parameters import FamilyParameters
from brmspy.families.special import log_normal_density

FAR = 1e4
"""The score that stands for infinity, as in the Stan programs."""
_NEWTON_ROUNDS, _SETTLED = 12, 1e-10


def score_of(log_below: FloatArray, log_above: FloatArray) -> FloatArray:
    """From the smaller tail, which keeps its digits."""
    return np.copysign(special.ndtri_exp(np.minimum(log_below, log_above)), log_below - log_above)


def continuous_score(distribution: Distribution, y: FloatArray, p: FamilyParameters) -> FloatArray:
    if distribution.normal_scale is not None:
        return (distribution.normal_scale(y) - p["mu"]) / p["sigma"]
    return score_of(distribution.log_tail(y, p, upper=False), distribution.log_tail(y, p, upper=True))


def discrete_scores(distribution: Distribution, y: FloatArray, p: FamilyParameters) -> Interval:
    """The scores of y - 1 and of y."""
    y = np.nan_to_num(y)
    if distribution.kind == "count":
        endless, last = np.full(y.shape, np.inf), p.values.get("trials", np.inf)
        below = log_mass_between(distribution, -endless, np.where(y > 0, y - 1, np.inf), p)
        above = log_mass_between(distribution, np.where(y < last, y, -np.inf), endless, p)
        below, above = np.where(y > 0, below, -np.inf), np.where(y < last, above, -np.inf)
        own = distribution.log_density(y, p)
        ends = score_of(below, np.logaddexp(own, above)), score_of(np.logaddexp(below, own), above)
    else:
        cuts, codes = _cut_scores(distribution, p), codes_of(y)
        far = np.full(cuts[:1].shape, np.inf)
        ends = of_category(np.r_[-far, cuts], codes), of_category(np.r_[cuts, far], codes)
    return Interval(*(np.clip(end, -FAR, FAR) for end in ends))


def _cut_scores(distribution: Distribution, p: FamilyParameters) -> FloatArray:
    """Between each category and the next, on the first axis."""
    if not isinstance(distribution, Ordinal):
        return score_of(p.log1m("mu"), p.log("mu"))[None]
    if isinstance(distribution, Cumulative):
        link, edges = p.links["mu"], distribution.edges(p)
        return np.where(np.isinf(edges), edges, score_of(link.log_inverse(edges), link.log1m_inverse(edges)))
    masses = distribution.log_probabilities(p)
    return score_of(np.logaddexp.accumulate(masses[:-1]), np.logaddexp.accumulate(masses[:0:-1])[::-1])


def value_at(distribution: Distribution, z: FloatArray, p: FamilyParameters, rng: Generator) -> FloatArray:
    """The quantile at Phi(z). `rng` only starts the search. Categories are codes from 0."""
    if distribution.normal_scale is not None:
        normal = p["mu"] + p["sigma"] * z
        return np.exp(normal) if distribution.models_log else normal
    if distribution.kind in ("binary", "ordinal"):
        if isinstance(distribution, Cumulative):
            distribution.mean(p)  # It refuses thresholds that cross.
        return sum((z > cut for cut in _cut_scores(distribution, p)), np.zeros(z.shape))
    values = np.empty(z.shape)
    for upper in (False, True):
        if (chosen := (z > 0) == upper).any():
            values[chosen] = _search(distribution, z[chosen], p.entries(chosen), upper, rng)
    return values


def _search(
    distribution: Distribution, z: FloatArray, p: FamilyParameters, upper: bool, rng: Generator
) -> FloatArray:
    """Newton's method on the score, within a bracket (low, high]. Bisection settles the few left."""
    counts, support = distribution.kind == "count", distribution.support
    low = np.full(z.shape, support.lower - counts, dtype=float)
    high = np.full(z.shape, p.values.get("trials", support.upper), dtype=float)
    values, pending, x = np.empty(z.shape), np.arange(z.size), distribution.sample(rng, p, z.shape)
    for _ in range(_NEWTON_ROUNDS):
        x = np.maximum(np.minimum(x, high - 1), low + 1) if counts else x
        score = special.ndtri_exp(distribution.log_tail(x, p, upper)) * (-1 if upper else 1)
        low, high = np.where(score < z, x, low), np.where(score >= z, x, high)
        values[pending] = high if counts else x
        left = high - low > 1 if counts else ~(np.abs(score - z) < _SETTLED)
        if not left.any():
            return values
        pending, z, x, score, low, high = (each[left] for each in (pending, z, x, score, low, high))
        p = p.entries(left)
        step = (z - score) * np.exp(log_normal_density(score) - distribution.log_density(x, p))
        if counts:
            moved = np.ceil(x + np.minimum(step, 2 * x + 10))
        else:
            moved = x * np.exp(np.minimum(step / x, 5)) if support.lower == 0 else x + step
        halfway = np.where(np.isfinite(low + high), (low + high) / 2, x)
        x = np.where((moved > low) & (moved <= high), moved, np.floor(halfway) if counts else halfway)
    values[pending] = bisect_tail(distribution, low, high, p, special.log_ndtr(-np.abs(z)), upper)
    return values
