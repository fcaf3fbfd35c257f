"""A response's log-likelihood, mean, variance and random draws, with its response terms applied.

A mixture registers its own form of each.
"""

from functools import singledispatch

import numpy as np
from numpy.random import Generator

from brmspy.arrays import BoolArray, FloatArray
from brmspy.design.encoded import Observations
from brmspy.errors import BrmspyError
from brmspy.families.censoring import (
    censored_rows,
    censoring_interval,
    is_truncated,
    log_mass_between,
    sample_truncated,
    truncation_interval,
)
from brmspy.families.family import Family
from brmspy.families.links import LINKS
from brmspy.families.parameters import DparValues, FamilyParameters
from brmspy.families.special import times_log

# Infinite logarithms are meant, and each np.where computes a branch that it then discards.
quietly = np.errstate(all="ignore")
_KNOWN = ("trials", "exposure", "decisions", "stratum")


def bind_parameters(family: Family, observations: Observations, values: DparValues) -> FamilyParameters:
    """The values as a distribution reads them: with the trials, and with any known errors inside sigma."""
    arrays = {
        name: np.asarray(value, float) for name, value in {**values.scalars, **values.predicted}.items()
    }
    links = dict.fromkeys([*values.scalars, *_KNOWN], LINKS["identity"])
    links |= {name: family.link(name) for name in values.predicted}
    arrays |= {name: known for name in _KNOWN if (known := getattr(observations, name)) is not None}
    if own := observations.for_custom_family():
        arrays |= own
        links |= dict.fromkeys(own, LINKS["identity"])
    if observations.se is not None:
        sigma = links["sigma"].inverse(arrays["sigma"]) if "sigma" in arrays else 0.0
        arrays["sigma"] = np.copysign(np.hypot(sigma, observations.se), sigma)
        links["sigma"] = LINKS["identity"]
    return FamilyParameters(arrays, links, values.thresholds, observations, values.correlation)


def out_of_range(family: Family, values: DparValues, p: FamilyParameters) -> dict[str, BoolArray]:
    """Where a link, such as identity for a rate, has taken a parameter outside its range."""
    found = {}
    for dpar in family.distribution.dpars:
        link = family.link(dpar.name)
        if dpar.name in values.predicted and (link.lower < dpar.lower or link.upper > dpar.upper):
            found[dpar.name] = (p[dpar.name] < dpar.lower) | (p[dpar.name] > dpar.upper)
    return {name: where for name, where in found.items() if where.any()}


def require_in_range(family: Family, values: DparValues, p: FamilyParameters) -> None:
    for name in out_of_range(family, values, p):
        raise BrmspyError(
            f"With the {family.link(name).name} link, {name} leaves the range that the {family.name} family "
            "allows for some of these rows, so they cannot be simulated. Stay nearer the fitted data, or use "
            "a link that keeps it in range, such as log or logit."
        )


def weigh(log_density: FloatArray, observations: Observations) -> FloatArray:
    return log_density if observations.weights is None else times_log(observations.weights, log_density)


def _full(array: FloatArray, p: FamilyParameters, observations: Observations) -> FloatArray:
    shape = np.broadcast_shapes(p.shape, observations.y.shape[:1])
    return array if array.shape[: len(shape)] == shape else np.broadcast_to(array, shape).copy()


@singledispatch
@quietly
def log_likelihood(family: Family, observations: Observations, values: DparValues) -> FloatArray:
    """(..., rows), with every normalising constant; -inf where the parameters are impossible."""
    distribution, p = family.distribution, bind_parameters(family, observations, values)
    result = _full(distribution.log_density(observations.y, p), p, observations)
    if (rows := censored_rows(observations)).any():
        lower, upper = censoring_interval(distribution, observations)
        result[..., rows] = log_mass_between(distribution, lower[rows], upper[rows], p.rows(rows))
    if is_truncated(observations):
        log_mass = log_mass_between(distribution, *truncation_interval(distribution, observations), p)
        result = np.where(log_mass == -np.inf, log_mass, result - log_mass)
    for impossible in out_of_range(family, values, p).values():
        result = np.where(impossible, -np.inf, result)
    if (missing := np.isnan(observations.y).reshape(result.shape[-1], -1)[:, 0]).any():
        result[..., missing] = np.nan
    return weigh(result, observations)


@singledispatch
@quietly
def expected_value(family: Family, observations: Observations, values: DparValues) -> FloatArray:
    """The mean, (..., rows), or each category's probability, (..., rows, categories)."""
    distribution, p = family.distribution, bind_parameters(family, observations, values)
    distribution.require("prediction")
    if not is_truncated(observations):
        return _full(distribution.mean(p), p, observations)
    lower, upper = truncation_interval(distribution, observations)
    mean = distribution.truncated_mean(lower, upper, log_mass_between(distribution, lower, upper, p), p)
    # Rounding must not carry the mean past a bound that nearly all the mass is pressed against.
    return mean if distribution.is_circular else np.clip(mean, lower + family.is_discrete, upper)


@singledispatch
@quietly
def response_variance(family: Family, observations: Observations, values: DparValues) -> FloatArray | None:
    """The variance around `expected_value`, (..., rows); None for categories and under truncation."""
    p = bind_parameters(family, observations, values)
    variance = None if is_truncated(observations) else family.distribution.variance(p)
    return None if variance is None else _full(variance, p, observations)


@singledispatch
@quietly
def simulate(family: Family, observations: Observations, values: DparValues, rng: Generator) -> FloatArray:
    """New responses, (..., rows): truncated but not censored. Categories are codes from 0."""
    distribution, p = family.distribution, bind_parameters(family, observations, values)
    distribution.require("prediction")
    require_in_range(family, values, p)
    shape = np.broadcast_shapes(p.shape, observations.y.shape[:1])
    if is_truncated(observations):
        return sample_truncated(distribution, truncation_interval(distribution, observations), p, shape, rng)
    return distribution.sample(rng, p, shape)
