"""Families whose mean is a probability."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.censoring import log_mass_between
from brmspy.families.distribution import COUNTS, Distribution, Support, centre_and_spread, share
from brmspy.families.links import LINKS
from brmspy.families.parameters import PROPORTION, FamilyParameters, precision
from brmspy.families.special import log_beta_tail, log_choose, log_rising_ratio, patch, times_log

UNIT_INTERVAL = Support("from 0 to 1", 0, 1, closed=True, advice="Divide percentages by 100.")


class Bernoulli(Distribution):
    name = "bernoulli"
    dpars = (PROPORTION,)
    kind = "binary"
    support = Support("0 or 1", 0, 1, closed=True, advice="For counts of successes, use binomial.")
    terms = ("weights",)

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        link = p.links["mu"]
        if link.is_symmetric:
            return link.log_inverse((2 * y - 1) * p.values["mu"])
        return np.where(y == 1, p.log("mu"), p.log1m("mu"))

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["mu"] * (1 - p["mu"])

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return (rng.random(shape) < p["mu"]).astype(float)

    def start(self, observations: Observations) -> dict[str, float]:
        return {"mu": share(observations.y.sum(), len(observations.y))}


class Binomial(Distribution):
    name = "binomial"
    dpars = (PROPORTION,)
    kind = "count"
    support = replace(COUNTS, advice="Give the number of successes, not their proportion.")
    terms = ("trials", "weights", "cens", "trunc")

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return (
            log_choose(p["trials"], y) + times_log(y, p.log("mu")) + times_log(p["trials"] - y, p.log1m("mu"))
        )

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return log_beta_tail(p["trials"] - x, x + 1, p.log1m("mu"), p.log("mu"), upper)

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.log_density(x, p) + p.log("mu") + np.log(p["trials"] - x)

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["trials"] * p["mu"]

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["trials"] * p["mu"] * (1 - p["mu"])

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return rng.binomial(p["trials"].astype(np.int64), p["mu"], shape).astype(float)

    def start(self, observations: Observations) -> dict[str, float]:
        assert observations.trials is not None
        return {"mu": share(observations.y.sum(), observations.trials.sum())}


def _beta_shapes(p: FamilyParameters) -> tuple[FloatArray, FloatArray]:
    return p["mu"] * p["phi"], np.exp(p.log1m("mu")) * p["phi"]


def _sample_beta(rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
    first, second = (np.maximum(value, np.finfo(float).tiny) for value in _beta_shapes(p))
    return rng.beta(first, second, shape)


def _size_biased(p: FamilyParameters) -> FamilyParameters:
    """y times a beta density is mu times the one with these parameters: its first shape is greater by 1."""
    values = {"mu": (_beta_shapes(p)[0] + 1) / (p["phi"] + 1), "phi": p["phi"] + 1}
    return FamilyParameters(values, dict.fromkeys(values, LINKS["identity"]))


class BetaBinomial(Distribution):
    name = "beta_binomial"
    dpars = (PROPORTION, precision("phi"))
    kind = "count"
    support = Binomial.support
    terms = Binomial.terms

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        first, second = _beta_shapes(p)
        trials = p["trials"]
        spread = log_rising_ratio(first, y) + log_rising_ratio(second, trials - y)
        return Binomial().log_density(y, p) + spread - log_rising_ratio(p["phi"], trials)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        first, last = (x + 1, p["trials"]) if upper else (np.zeros(1), x)
        total = np.full(1, -np.inf)
        for step in range(int(np.max(last - first)) + 1):
            term = self.log_density(np.minimum(first + step, last), p)
            total = np.logaddexp(total, np.where(first + step <= last, term, -np.inf))
        return total

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.log_density(x, p) + np.log((p["trials"] - x) * (p["mu"] + x / p["phi"]))

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["trials"] * p["mu"]

    def variance(self, p: FamilyParameters) -> FloatArray:
        return Binomial().variance(p) * (p["phi"] + p["trials"]) / (p["phi"] + 1)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return rng.binomial(p["trials"].astype(np.int64), _sample_beta(rng, p, shape)).astype(float)

    def start(self, observations: Observations) -> dict[str, float]:
        return Binomial().start(observations) | {"phi": 5.0}


class Beta(Distribution):
    name = "beta"
    dpars = (PROPORTION, precision("phi"))
    support = Support(
        "strictly between 0 and 1",
        0,
        1,
        advice="Divide percentages by 100, and use zero_one_inflated_beta if there are exact 0s or 1s.",
    )

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        first, second = _beta_shapes(p)
        constant = special.gammaln(p["phi"]) - special.gammaln(first) - special.gammaln(second)
        return constant + (first - 1) * np.log(y) + (second - 1) * np.log1p(-y)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return log_beta_tail(*_beta_shapes(p), np.log(x), np.log1p(-x), upper)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        return p["mu"] * np.exp(log_mass_between(self, lower, upper, _size_biased(p)) - log_mass)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["mu"] * (1 - p["mu"]) / (1 + p["phi"])

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return _sample_beta(rng, p, shape)

    def start(self, observations: Observations) -> dict[str, float]:
        inside = observations.y[self.support.contains(observations.y)]
        mu, spread = centre_and_spread(inside) if inside.size else (0.5, 0.3)
        return {"mu": mu, "phi": max(mu * (1 - mu) / spread**2 - 1, 0.5)}


class ExtendedBeta(Distribution):
    """Kosmidis and Zeileis (2025): a beta stretched by kappa at each end, and then cut off at 0 and 1."""

    name = "xbeta"
    base = Beta()
    dpars = (*base.dpars, precision("kappa"))
    support = UNIT_INTERVAL
    point_masses = (0.0, 1.0)
    terms = ("weights",)
    mu_is_mean = False

    def _unstretched(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return (y + p["kappa"]) / (1 + 2 * p["kappa"])

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        inside = self.base.log_density(self._unstretched(y, p), p) - np.log1p(2 * p["kappa"])
        first, second = _beta_shapes(p)
        shapes = np.where(y == 1, second, first), np.where(y == 1, first, second)
        logs = p.log("kappa") - np.log1p(2 * p["kappa"]), np.log1p(-self._unstretched(np.zeros(1), p))
        return patch(inside, (y == 0) | (y == 1), partial(log_beta_tail, upper=False), *shapes, *logs)

    def _moment(self, order: int, p: FamilyParameters) -> FloatArray:
        """From E[B^j; 0 < Y < 1] of the beta variable B, since there Y = (1 + 2 kappa) B - kappa."""
        start, end = (self._unstretched(np.full(1, x), p) for x in (0.0, 1.0))
        parts, factor, biased = [], np.ones(1), p
        for _ in range(order + 1):
            shapes = _beta_shapes(biased)
            parts.append(factor * (special.betainc(*shapes, end) - special.betainc(*shapes, start)))
            factor, biased = factor * biased["mu"], _size_biased(biased)
        while len(parts) > 1:
            parts = [(1 + 2 * p["kappa"]) * higher - p["kappa"] * lower for lower, higher in pairwise(parts)]
        return parts[0] + np.exp(self.log_density(np.ones(1), p))

    def mean(self, p: FamilyParameters) -> FloatArray:
        return self._moment(1, p)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return self._moment(2, p) - self._moment(1, p) ** 2

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return np.clip((1 + 2 * p["kappa"]) * _sample_beta(rng, p, shape) - p["kappa"], 0, 1)

    def start(self, observations: Observations) -> dict[str, float]:
        kappa = share(int(np.isin(observations.y, (0, 1)).sum()), len(observations.y))
        return self.base.start(Observations((observations.y + kappa) / (1 + 2 * kappa))) | {"kappa": kappa}
