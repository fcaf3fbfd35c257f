"""Families on the whole real line."""

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.distribution import Distribution, between, centre_and_spread
from brmspy.families.links import CDF_LINKS, LINKS, POSITIVE_LINKS
from brmspy.families.parameters import SIGMA, Dpar, FamilyParameters, probability
from brmspy.families.special import (
    LOG_HALF,
    LOG_ROOT_TWO_PI,
    UNIT_NODES,
    UNIT_WEIGHTS,
    log1m_exp,
    log1p_exp,
    log_beta_tail,
    log_diff_exp,
    log_gamma_mass,
    log_hazard_tail,
    log_normal_density,
    log_rising_ratio,
    log_scaled_normal_cdf,
    log_skew_normal_cdf,
    patch,
)

_MEAN_LINKS = ("identity", "log", "inverse", "softplus", "squareplus")
_LOCATION = Dpar("mu", _MEAN_LINKS + CDF_LINKS)
NU = Dpar("nu", ("logm1", "identity"), 1, np.inf, "gamma(2, 0.1)", "normal(2.7, 0.8)")


class _LocationScale(Distribution):
    noise: str | None = "sigma"

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["sigma"] ** 2

    def start(self, observations: Observations) -> dict[str, float]:
        mu, sigma = centre_and_spread(observations.y)
        return {"mu": mu, "sigma": sigma}


def _standardise(y: FloatArray, p: FamilyParameters) -> FloatArray:
    return (y - p["mu"]) / p["sigma"]


class Gaussian(_LocationScale):
    name = "gaussian"
    dpars = (_LOCATION, SIGMA)
    terms = ("weights", "se", "cens", "trunc")
    normal_scale = staticmethod(LINKS["identity"].apply)
    allows_rescor = True

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return -0.5 * _standardise(y, p) ** 2 - (p.log("sigma") + LOG_ROOT_TWO_PI)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        z = _standardise(x, p)
        return special.log_ndtr(-z if upper else z)

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.log_density(x, p) + 2 * p.log("sigma")

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return p["mu"] + p["sigma"] * rng.standard_normal(shape)


class Student(_LocationScale):
    name = "student"
    dpars = (_LOCATION, SIGMA, NU)
    terms = ("weights", "se", "cens", "trunc")
    allows_rescor = True
    has_heavy_tails = True
    rival_values = (("nu", 1.2), ("nu", 50.0))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        nu = p["nu"]
        constant = log_rising_ratio(nu / 2, 0.5) - LOG_ROOT_TWO_PI - p.log("sigma")
        return constant - (nu + 1) / 2 * np.log1p(_standardise(y, p) ** 2 / nu)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        z = -_standardise(x, p) if upper else _standardise(x, p)
        ratio = z * z / p["nu"]
        outer = LOG_HALF + log_beta_tail(
            p["nu"] / 2, 0.5, -np.log1p(ratio), -np.log1p(1 / ratio), upper=False
        )
        return np.where(z < 0, outer, np.log1p(-np.exp(outer)))

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        def deficit(x: FloatArray) -> FloatArray:
            spread = (p["nu"] + _standardise(x, p) ** 2) / (p["nu"] - 1) * p["sigma"] ** 2
            return spread * np.exp(self.log_density(x, p) - log_mass)

        return p["mu"] - between(deficit, lower, upper)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["sigma"] ** 2 * p["nu"] / np.maximum(p["nu"] - 2, 0)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return p["mu"] + p["sigma"] * rng.standard_t(p["nu"], shape)

    def start(self, observations: Observations) -> dict[str, float]:
        return super().start(observations) | {"nu": 10.0}


class SkewNormal(_LocationScale):
    """mu and sigma are the mean and the SD."""

    name = "skew_normal"
    dpars = (
        _LOCATION,
        SIGMA,
        Dpar(
            "alpha",
            ("identity", "log", "softplus", "squareplus"),
            -np.inf,
            np.inf,
            "normal(0, 4)",
            "normal(0, 4)",
        ),
    )
    terms = ("weights", "se", "cens", "trunc")
    rival_values = (("alpha", -4.0), ("alpha", 4.0))

    def _direct(self, p: FamilyParameters) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The usual location and scale, and the mean in that scale's units."""
        shift = np.sqrt(2 / np.pi) * p["alpha"] / np.hypot(1, p["alpha"])
        scale = p["sigma"] / np.sqrt(1 - shift**2)
        return p["mu"] - scale * shift, scale, shift

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        location, scale, _ = self._direct(p)
        z = (y - location) / scale
        return log_normal_density(z) + special.log_ndtr(p["alpha"] * z) + np.log(2 / scale)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        location, scale, _ = self._direct(p)
        sign = -1 if upper else 1
        return log_skew_normal_cdf(sign * (x - location) / scale, sign * p["alpha"])

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        location, scale, shift = self._direct(p)
        start, end = ((x - location) / scale * np.hypot(1, p["alpha"]) for x in (lower, upper))
        edges = between(lambda x: np.exp(self.log_density(x, p) - log_mass), lower, upper)
        return location + scale * (shift * np.exp(log_normal_mass(start, end) - log_mass) - scale * edges)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        location, scale, _ = self._direct(p)
        z = p["alpha"] * np.abs(rng.standard_normal(shape)) + rng.standard_normal(shape)
        return location + scale / np.hypot(1, p["alpha"]) * z

    def start(self, observations: Observations) -> dict[str, float]:
        # The likelihood is stationary at alpha = 0, so a search must start to one side of it.
        values = super().start(observations)
        skew = np.mean(((observations.y - values["mu"]) / values["sigma"]) ** 3)
        return values | {"alpha": float(np.copysign(np.clip(3 * abs(skew), 0.5, 3), skew))}


class ExGaussian(_LocationScale):
    """A normal with SD sigma plus an exponential with mean beta; mu is the mean of their sum."""

    name = "exgaussian"
    noise = None
    dpars = (
        Dpar("mu", _MEAN_LINKS),
        SIGMA,
        Dpar("beta", POSITIVE_LINKS, 0, np.inf, None, "normal(1.7, 1.3)"),
    )
    wall = ("mu", "beta", "sigma")
    may_vanish = ("sigma",)

    def _parts(self, x: FloatArray, p: FamilyParameters) -> tuple[FloatArray, FloatArray]:
        """x on the normal part's scale, and log(beta * density)."""
        z, ratio = (x - p["mu"] + p["beta"]) / p["sigma"], p["sigma"] / p["beta"]
        direct = special.log_ndtr(z - ratio) + ratio * (ratio / 2 - z)
        # Where beta is far below sigma, the two terms above are huge and cancel.
        return z, patch(
            direct, z - ratio < -30, lambda z, r: log_scaled_normal_cdf(z - r) - z * z / 2, z, ratio
        )

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return self._parts(y, p)[1] - p.log("beta")

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        z, carried_over = self._parts(x, p)
        if upper:
            return np.logaddexp(special.log_ndtr(-z), carried_over)
        return log_diff_exp(special.log_ndtr(z), carried_over)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        def deficit(x: FloatArray) -> FloatArray:
            z, carried_over = self._parts(x, p)
            return p["sigma"] * (
                np.exp(log_normal_density(z) - log_mass) + z * np.exp(carried_over - log_mass)
            )

        return p["mu"] - between(deficit, lower, upper)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["sigma"] ** 2 + p["beta"] ** 2

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return (
            p["mu"]
            + p["sigma"] * rng.standard_normal(shape)
            + p["beta"] * (rng.standard_exponential(shape) - 1)
        )

    def start(self, observations: Observations) -> dict[str, float]:
        mu, spread = centre_and_spread(observations.y)
        return {"mu": mu, "sigma": 0.7 * spread, "beta": 0.7 * spread}


class AsymmetricLaplace(_LocationScale):
    """The likelihood of quantile regression: mu has the share `quantile` of the mass below it."""

    name = "asym_laplace"
    dpars = (Dpar("mu", _MEAN_LINKS), SIGMA, probability("quantile"))
    mu_is_mean = False

    def _loss(self, z: FloatArray, quantile: FloatArray) -> FloatArray:
        return z * (quantile - (z < 0))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        constant = p.log("quantile") + p.log1m("quantile") - p.log("sigma")
        return constant - self._loss(_standardise(y, p), p["quantile"])

    def smoothed(self) -> Distribution:
        return _RoundedLaplace()

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        z = _standardise(x, p)
        outer = np.where(z < 0, p.log("quantile"), p.log1m("quantile")) - self._loss(z, p["quantile"])
        return np.where((z < 0) == upper, log1m_exp(outer), outer)

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["mu"] + p["sigma"] * (1 / p["quantile"] - 1 / (1 - p["quantile"]))

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        z, quantile = _standardise(x, p), p["quantile"]
        reach = (1 + np.abs(z) * np.where(z < 0, quantile, 1 - quantile)) / (quantile * (1 - quantile))
        return self.log_density(x, p) + 2 * p.log("sigma") + np.log(reach)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return p["sigma"] ** 2 * (p["quantile"] ** -2 + (1 - p["quantile"]) ** -2)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        above, below = rng.standard_exponential((2, *shape))
        return p["mu"] + p["sigma"] * (above / p["quantile"] - below / (1 - p["quantile"]))

    def start(self, observations: Observations) -> dict[str, float]:
        mu, spread = centre_and_spread(observations.y)
        return {"mu": mu, "sigma": 0.4 * spread, "quantile": 0.5}


class _RoundedLaplace(AsymmetricLaplace):
    """The kink is spread over a logistic curve, whose bend stands for the density of the residuals there."""

    width = 0.5

    def _loss(self, z: FloatArray, quantile: FloatArray) -> FloatArray:
        return z * quantile + self.width * log1p_exp(-z / self.width)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return AsymmetricLaplace().log_tail(x, p, upper)


class GeneralisedExtremeValue(_LocationScale):
    """P(Y <= y) = exp(-t), where t = (1 + xi (y - mu) / sigma)^(-1 / xi). At xi = 0 it is Gumbel's."""

    name = "gen_extreme_value"
    dpars = (
        Dpar("mu", _MEAN_LINKS),
        SIGMA,
        Dpar("xi", ("log1p", "identity"), -np.inf, np.inf, "normal(0, 2.5)", "normal(0, 4)"),
    )
    mu_is_mean = False

    def _log_t(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        xi = _nonzero(p["xi"], 1e-100)
        return -np.log1p(np.maximum(xi * _standardise(x, p), -1)) / xi

    def _value(self, t: FloatArray, p: FamilyParameters) -> FloatArray:
        return p["mu"] - p["sigma"] * special.boxcox(t, -p["xi"])

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        log_t = self._log_t(y, p)
        return np.where(np.isinf(log_t), -np.inf, (1 + p["xi"]) * log_t - np.exp(log_t) - p.log("sigma"))

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return log_hazard_tail(self._log_t(x, p), not upper)

    def mean(self, p: FamilyParameters) -> FloatArray:
        xi = _nonzero(p["xi"], 1e-8)
        return p["mu"] + p["sigma"] * np.where(xi < 1, np.expm1(special.gammaln(1 - xi)) / xi, np.inf)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        # t is exponential. Its power's mean has a closed form, but that cancels at xi = 0 and fails from 1.
        xi, (start, end) = p["xi"], (np.exp(self._log_t(x, p)) for x in (upper, lower))
        power = np.exp(special.gammaln(1 - xi) + log_gamma_mass(1 - xi, start, end) - log_mass)
        closed = np.where(xi < 1, p["mu"] + p["sigma"] * (power - 1) / xi, np.inf)
        is_closed = (np.abs(xi) > 1e-4) & ((xi < 1) | (start == 0))
        if is_closed.all():
            return closed
        nodes = (start - np.log1p(node * np.expm1(start - end)) for node in UNIT_NODES)
        total = sum(weight * self._value(t, p) for weight, t in zip(UNIT_WEIGHTS, nodes, strict=True))
        return np.where(is_closed, closed, total)

    def variance(self, p: FamilyParameters) -> FloatArray:
        xi = _nonzero(p["xi"], 1e-5)
        first, second = special.gammaln(1 - xi), special.gammaln(1 - 2 * xi)
        standard = np.exp(2 * first) * np.expm1(second - 2 * first) / xi**2
        return p["sigma"] ** 2 * np.where(xi < 0.5, standard, np.inf)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return self._value(rng.standard_exponential(shape), p)

    def start(self, observations: Observations) -> dict[str, float]:
        # Near xi = 0 every value is possible.
        mean, spread = centre_and_spread(observations.y)
        return {"mu": mean - 0.45 * spread, "sigma": spread, "xi": 0.001}


def _nonzero(x: FloatArray, least: float) -> FloatArray:
    return np.where(np.abs(x) < least, least, x)


def log_normal_mass(start: FloatArray, end: FloatArray) -> FloatArray:
    """log(Phi(end) - Phi(start)), reflected into the lower tail, where Phi keeps its digits."""
    near, far = special.log_ndtr(np.minimum(end, -start)), special.log_ndtr(np.minimum(start, -end))
    return log_diff_exp(near, far)
