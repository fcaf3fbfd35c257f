"""Families of positive numbers, such as times."""

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.catalogue.real import NU, log_normal_mass
from brmspy.families.distribution import POSITIVE, Distribution, centre_and_spread
from brmspy.families.links import POSITIVE_LINKS
from brmspy.families.parameters import SIGMA, Dpar, FamilyParameters, precision
from brmspy.families.special import (
    LOG_ROOT_TWO_PI,
    log_diff_exp,
    log_gamma_mass,
    log_gamma_tail,
    log_hazard_tail,
    log_scaled_normal_cdf,
)

_MEAN = Dpar("mu", (*POSITIVE_LINKS, "inverse"), 0)
NDT = Dpar("ndt", POSITIVE_LINKS, 0, np.inf, "uniform(0, min_Y)", "")


def _positive_values(observations: Observations) -> FloatArray:
    """The responses, with an interval that starts at zero represented by its end."""
    y = observations.y
    if observations.interval_end is not None:
        y = np.where(y > 0, y, observations.interval_end)
    return y[y > 0]


class Lognormal(Distribution):
    name = "lognormal"
    dpars: tuple[Dpar, ...] = (Dpar("mu", ("identity", "inverse")), SIGMA)
    support = POSITIVE
    noise = "sigma"
    normal_scale = np.log
    models_log = True

    def _standardise(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        return (np.log(np.maximum(x, 0)) - p["mu"]) / p["sigma"]

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        log_jacobian = np.log(np.where(y > 0, y, 1))
        return -0.5 * self._standardise(y, p) ** 2 - (p.log("sigma") + LOG_ROOT_TWO_PI) - log_jacobian

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        z = self._standardise(x, p)
        return special.log_ndtr(-z if upper else z)

    def mean(self, p: FamilyParameters) -> FloatArray:
        return np.exp(p["mu"] + p["sigma"] ** 2 / 2)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        start, end = (self._standardise(x, p) - p["sigma"] for x in (lower, upper))
        return np.exp(p["mu"] + p["sigma"] ** 2 / 2 + log_normal_mass(start, end) - log_mass)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return np.expm1(p["sigma"] ** 2) * self.mean(p) ** 2

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return np.exp(p["mu"] + p["sigma"] * rng.standard_normal(shape))

    def start(self, observations: Observations) -> dict[str, float]:
        mu, sigma = centre_and_spread(np.log(_positive_values(observations)))
        return {"mu": mu, "sigma": sigma}


class ShiftedLognormal(Distribution):
    """y - ndt is lognormal."""

    name = "shifted_lognormal"
    unshifted = Lognormal()
    dpars = (*Lognormal.dpars, NDT)
    support = POSITIVE
    noise = "sigma"
    models_log = True
    wall = ("ndt",)
    may_vanish = ("ndt",)

    def upper_bound(self, dpar: Dpar, observations: Observations) -> float:
        return float(_positive_values(observations).min(initial=np.inf)) if dpar.name == "ndt" else dpar.upper

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.unshifted.log_density(y - p["ndt"], p)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return self.unshifted.log_tail(x - p["ndt"], p, upper)

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["ndt"] + self.unshifted.mean(p)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        return p["ndt"] + self.unshifted.truncated_mean(lower - p["ndt"], upper - p["ndt"], log_mass, p)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return self.unshifted.variance(p)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return p["ndt"] + self.unshifted.sample(rng, p, shape)

    def start(self, observations: Observations) -> dict[str, float]:
        y = _positive_values(observations)
        ndt = float(y.min()) / 2
        mu, sigma = centre_and_spread(np.log(y - ndt))
        return {"mu": mu, "sigma": sigma, "ndt": ndt}


class Gamma(Distribution):
    name = "gamma"
    dpars = (_MEAN, precision("shape"))
    support = POSITIVE

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        shape, log_ratio = p["shape"], np.log(y) - p.log("mu")
        constant = shape * p.log("shape") - special.gammaln(shape)
        return shape * (log_ratio - np.exp(log_ratio)) + constant - np.log(y)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return log_gamma_tail(p["shape"], x * p["shape"] / p["mu"], upper)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        start, end = (np.maximum(x, 0) * p["shape"] / p["mu"] for x in (lower, upper))
        return np.exp(p.log("mu") + log_gamma_mass(p["shape"] + 1, start, end) - log_mass)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["mu"] ** 2 / p["shape"]

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return rng.standard_gamma(p["shape"], shape) * p["mu"] / p["shape"]

    def start(self, observations: Observations) -> dict[str, float]:
        mu, spread = centre_and_spread(_positive_values(observations))
        return {"mu": mu, "shape": (mu / spread) ** 2}


class Weibull(Distribution):
    """mu is the mean."""

    name = "weibull"
    dpars: tuple[Dpar, ...] = (_MEAN, precision("shape"))
    support = POSITIVE

    def _shape(self, p: FamilyParameters) -> FloatArray:
        return p["shape"]

    def _log_hazard(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        """The log of the cumulative hazard."""
        shape = self._shape(p)
        return shape * (np.log(np.maximum(x, 0)) - p.log("mu") + special.gammaln(1 + 1 / shape))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        log_hazard = self._log_hazard(y, p)
        return log_hazard - np.exp(log_hazard) + np.log(np.abs(self._shape(p))) - np.log(y)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return log_hazard_tail(self._log_hazard(x, p), upper)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        start, end = (np.exp(self._log_hazard(x, p)) for x in (lower, upper))
        return np.exp(p.log("mu") + log_gamma_mass(1 + 1 / self._shape(p), start, end) - log_mass)

    def variance(self, p: FamilyParameters) -> FloatArray:
        power = 1 / self._shape(p)
        return p["mu"] ** 2 * np.expm1(special.gammaln(1 + 2 * power) - 2 * special.gammaln(1 + power))

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        power = 1 / self._shape(p)
        return p["mu"] / special.gamma(1 + power) * rng.standard_exponential(shape) ** power

    def start(self, observations: Observations) -> dict[str, float]:
        mu, spread = centre_and_spread(_positive_values(observations))
        return {"mu": mu, "shape": min(mu / spread, 10.0)}


class Exponential(Weibull):
    name = "exponential"
    dpars = (_MEAN,)

    def _shape(self, p: FamilyParameters) -> FloatArray:
        return np.ones(1)


class Frechet(Weibull):
    """The reciprocal of a Weibull variable: a Weibull with the shape -nu. mu is the mean."""

    name = "frechet"
    dpars = (_MEAN, NU)

    def _shape(self, p: FamilyParameters) -> FloatArray:
        return -p["nu"]

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return super().log_tail(x, p, not upper)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        return super().truncated_mean(upper, lower, log_mass, p)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return np.where(p["nu"] > 2, super().variance(p), np.inf)

    def start(self, observations: Observations) -> dict[str, float]:
        # A light lower tail makes a large nu cost dearly, so it starts below the SD's 1.28 / nu.
        centre, spread = centre_and_spread(np.log(_positive_values(observations)))
        nu = float(np.clip(0.8 / spread, 1.3, 10))
        return {"mu": float(np.exp(centre - np.euler_gamma / nu) * special.gamma(1 - 1 / nu)), "nu": nu}


class InverseGaussian(Distribution):
    """The variance is mu^3 / shape."""

    name = "inverse.gaussian"
    dpars = (Dpar("mu", ("1/mu^2", "inverse", *POSITIVE_LINKS), 0), precision("shape"))
    support = POSITIVE

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        spread = p["shape"] * (y / p["mu"] - 1) ** 2 / y
        return 0.5 * (p.log("shape") - spread) - (1.5 * np.log(y) + LOG_ROOT_TWO_PI)

    def _parts(self, x: FloatArray, p: FamilyParameters) -> tuple[FloatArray, FloatArray]:
        """z and log(c) in P(Y <= x) = Phi(z) + c, where c = exp(2 shape / mu) Phi(-z - 2 sqrt(shape / x))."""
        root = np.sqrt(p["shape"] / x)
        z = root * (x / p["mu"] - 1)
        return z, log_scaled_normal_cdf(-z - 2 * root) - z * z / 2

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        z, reflected = self._parts(x, p)
        if upper:
            return log_diff_exp(special.log_ndtr(-z), reflected)
        return np.logaddexp(special.log_ndtr(z), reflected)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        # Weighted by y, it is the distribution of mu^2 / Y.
        start, end = (p["mu"] ** 2 / np.clip(x, 1e-100 * p["mu"], 1e100 * p["mu"]) for x in (upper, lower))
        return np.exp(p.log("mu") + self.log_inner_mass(start, end, p) - log_mass)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["mu"] ** 3 / p["shape"]

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return p["shape"] * sample_passage_time(rng, p["shape"] / p["mu"], shape)

    def start(self, observations: Observations) -> dict[str, float]:
        y = _positive_values(observations)
        mu = float(y.mean())
        return {"mu": mu, "shape": mu / max(float(np.mean(mu / y)) - 1, 1e-4)}

    def prior_units(self, observations: Observations) -> dict[str, float]:
        """The shape is in the units of y."""
        return {"shape": max(10 ** np.ceil(np.log10(self.start(observations)["shape"])), 1)}


def sample_passage_time(rng: Generator, drift: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """When Brownian motion first reaches 1 (Michael, Schucany and Haas, 1976). The drift may be zero."""
    half = rng.standard_normal(shape) ** 2 / 2
    early = 1 / (drift + half + np.sqrt(half * (half + 2 * drift)))
    return np.where(rng.random(shape) * (1 + drift * early) <= 1, early, 1 / (drift**2 * early))
