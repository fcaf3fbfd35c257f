"""Families of counts with no upper limit."""

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.distribution import COUNTS, Distribution, centre_and_spread, share
from brmspy.families.links import POSITIVE_LINKS
from brmspy.families.parameters import Dpar, FamilyParameters, precision
from brmspy.families.special import log1p_exp, log_beta_tail, log_gamma_tail, log_rising_ratio, times_log

_RATE = Dpar("mu", (*POSITIVE_LINKS, "sqrt"), 0)
_LARGEST_EXACT_RATE = 1e15


def _sample_poisson(rng: Generator, rate: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    # Wide priors give rates that NumPy refuses, where the noise is below a part in ten million.
    huge = ~(rate < _LARGEST_EXACT_RATE)
    return np.where(huge, np.rint(rate), rng.poisson(np.where(huge, 0, rate), shape))


class Poisson(Distribution):
    name = "poisson"
    dpars = (_RATE,)
    kind = "count"
    support = COUNTS

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return times_log(y, p.log("mu")) - p["mu"] - special.gammaln(y + 1)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return log_gamma_tail(x + 1, p["mu"], not upper)

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.log_density(x, p) + p.log("mu")

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["mu"]

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return _sample_poisson(rng, p["mu"], shape)

    def start(self, observations: Observations) -> dict[str, float]:
        return {"mu": share(observations.y.sum(), len(observations.y) - 1)}


class NegativeBinomial(Distribution):
    name = "negbinomial"
    dpars = (_RATE, precision("shape", "inv_gamma(0.4, 0.3)"))
    kind = "count"
    support = COUNTS

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        shape, log_mu = p["shape"], p.log("mu")
        spread = (y + shape) * log1p_exp(log_mu - p.log("shape"))
        return _log_coefficient(y, shape) + times_log(y, log_mu) - spread

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        log_odds = p.log("mu") - p.log("shape")
        return log_beta_tail(p["shape"], x + 1, -log1p_exp(log_odds), -log1p_exp(-log_odds), upper)

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.log_density(x, p) + p.log("mu") + np.log1p(x / p["shape"])

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["mu"] * (1 + p["mu"] / p["shape"])

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return _sample_poisson(rng, rng.standard_gamma(p["shape"], shape) * p["mu"] / p["shape"], shape)

    def start(self, observations: Observations) -> dict[str, float]:
        mu = Poisson().start(observations)["mu"]
        excess = max(centre_and_spread(observations.y)[1] ** 2 - mu, mu**2 / 10)
        return {"mu": mu, "shape": max(mu**2 / excess, 0.1)}


def _log_coefficient(y: FloatArray, shape: FloatArray) -> FloatArray:
    """The part free of mu. With one shape a draw, it is computed once for each distinct count."""
    if y.ndim == 1 and shape.shape[-1:] == (1,):
        counts, position = np.unique(y, return_inverse=True)
        return (log_rising_ratio(shape, counts) - special.gammaln(counts + 1))[..., position]
    return log_rising_ratio(shape, y) - special.gammaln(y + 1)
