"""Families of counts with no upper limit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.errors import BrmspyError
from brmspy.families.distribution import COUNTS, Distribution, between, centre_and_spread, share
from brmspy.families.links import CDF_LINKS, POSITIVE_LINKS
from brmspy.families.parameters import SIGMA, Dpar, FamilyParameters, precision
from brmspy.families.special import (
    log1m_exp,
    log1p_exp,
    log_beta_tail,
    log_gamma_mass,
    log_gamma_tail,
    log_rising_ratio,
    times_log,
)

_RATE = Dpar("mu", (*POSITIVE_LINKS, "sqrt"), 0)
_LARGEST_EXACT_RATE = 1e15


def _sample_poisson(rng: Generator, rate: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    # Wide priors give rates that NumPy refuses, where the noise is below a part in ten million.
    huge = ~(rate < _LARGEST_EXACT_RATE)
    return np.where(huge, np.rint(rate), rng.poisson(np.where(huge, 0, rate), shape))


class Events(Distribution):
    """Counts of events, whose mean is mu times the exposure that `rate()` gives."""

    kind = "count"
    support = COUNTS
    terms = (*Distribution.terms, "rate")

    def mean(self, p: FamilyParameters) -> FloatArray:
        return _exposed(p["mu"], p)

    def _log_mean(self, p: FamilyParameters) -> FloatArray:
        return p.log("mu") + p.log("exposure") if "exposure" in p.values else p.log("mu")

    def log_zero(self, p: FamilyParameters) -> FloatArray:
        raise NotImplementedError

    def sample_positive(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        """Given that there is an event: the time of the first, and then the count in the time left."""
        raise NotImplementedError

    def _first_hazard(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        """The cumulative hazard at the first event, given that there is one."""
        return -np.log1p(rng.random(shape) * np.expm1(self.log_zero(p)))

    def start(self, observations: Observations) -> dict[str, float]:
        exposure = 1.0 if observations.exposure is None else float(observations.exposure.mean())
        return {"mu": _mean_count(observations) / exposure}


def _exposed(value: FloatArray, p: FamilyParameters) -> FloatArray:
    return value * p["exposure"] if "exposure" in p.values else value


def _mean_count(observations: Observations) -> float:
    return share(observations.y.sum(), len(observations.y) - 1)


class Poisson(Events):
    name = "poisson"
    dpars = (_RATE,)

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return times_log(y, self._log_mean(p)) - self.mean(p) - special.gammaln(y + 1)

    def log_zero(self, p: FamilyParameters) -> FloatArray:
        return -self.mean(p)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return log_gamma_tail(x + 1, self.mean(p), not upper)

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.log_density(x, p) + self._log_mean(p)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return self.mean(p)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return _sample_poisson(rng, self.mean(p), shape)

    def sample_positive(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return 1 + _sample_poisson(
            rng, np.maximum(self.mean(p) - self._first_hazard(rng, p, shape), 0), shape
        )


class NegativeBinomial(Events):
    """As in brms, exposure multiplies the shape too, so that a count is a sum of independent unit ones."""

    name = "negbinomial"
    dpars: tuple[Dpar, ...] = (_RATE, precision("shape", "inv_gamma(0.4, 0.3)"))

    @property
    def template(self) -> str:
        return "families/negbinomial"

    def _unit_shape(self, p: FamilyParameters) -> FloatArray:
        return p["shape"]

    def _shape(self, p: FamilyParameters) -> FloatArray:
        return _exposed(self._unit_shape(p), p)

    def _log_odds(self, p: FamilyParameters) -> FloatArray:
        return p.log("mu") - np.log(self._unit_shape(p))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        shape = self._shape(p)
        spread = (y + shape) * log1p_exp(self._log_odds(p))
        return _log_coefficient(y, shape) + times_log(y, self._log_mean(p)) - spread

    def log_zero(self, p: FamilyParameters) -> FloatArray:
        return -self._shape(p) * log1p_exp(self._log_odds(p))

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        log_odds = self._log_odds(p)
        return log_beta_tail(self._shape(p), x + 1, -log1p_exp(log_odds), -log1p_exp(-log_odds), upper)

    def log_deficit(self, x: FloatArray, p: FamilyParameters) -> FloatArray:
        return self.log_density(x, p) + self._log_mean(p) + np.log1p(x / self._shape(p))

    def variance(self, p: FamilyParameters) -> FloatArray:
        return self.mean(p) * (1 + p["mu"] / self._unit_shape(p))

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        rate = rng.standard_gamma(self._shape(p), shape) * p["mu"] / self._unit_shape(p)
        return _sample_poisson(rng, rate, shape)

    def sample_positive(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        size = self._shape(p)
        hazard_left = -self.log_zero(p) - self._first_hazard(rng, p, shape)
        rate = rng.standard_gamma(size + 1, shape) * np.expm1(np.maximum(hazard_left, 0) / size)
        return 1 + _sample_poisson(rng, rate, shape)

    def start(self, observations: Observations) -> dict[str, float]:
        mean, mu = _mean_count(observations), super().start(observations)["mu"]
        excess = max(centre_and_spread(observations.y)[1] ** 2 - mean, mean**2 / 10)
        return {"mu": mu, "shape": max(mean**2 / excess, 0.1) * mu / mean}

    def prior_units(self, observations: Observations) -> dict[str, float]:
        """The shape, or its reciprocal sigma, is that of one unit of exposure."""
        if observations.exposure is None:
            return {}
        exposure = float(10 ** np.round(np.log10(np.median(observations.exposure))))
        return {"shape": 1 / exposure, "sigma": exposure}


class NegativeBinomial2(NegativeBinomial):
    """sigma is 1 / shape, so that the Poisson lies at zero."""

    name = "negbinomial2"
    dpars = (_RATE, replace(SIGMA, default_prior="gamma(0.4, 0.3)"))

    def _unit_shape(self, p: FamilyParameters) -> FloatArray:
        return 1 / p["sigma"]

    def start(self, observations: Observations) -> dict[str, float]:
        values = super().start(observations)
        return {"mu": values["mu"], "sigma": 1 / values["shape"]}


class Geometric(NegativeBinomial):
    name = "geometric"
    dpars = (_RATE,)

    def _unit_shape(self, p: FamilyParameters) -> FloatArray:
        return np.ones(1)


def _log_coefficient(y: FloatArray, shape: FloatArray) -> FloatArray:
    """The part free of mu. With one shape a draw, it is computed once for each distinct count."""
    if y.ndim == 1 and shape.shape[-1:] == (1,):
        counts, position = np.unique(y, return_inverse=True)
        return (log_rising_ratio(shape, counts) - special.gammaln(counts + 1))[..., position]
    return log_rising_ratio(shape, y) - special.gammaln(y + 1)


class DiscreteWeibull(Distribution):
    """The whole part of a Weibull variable W: P(Y >= y) = mu^(y^shape)."""

    name = "discrete_weibull"
    dpars = (Dpar("mu", (*CDF_LINKS, "identity"), 0, 1), precision("shape"))
    kind = "count"
    support = COUNTS
    mu_is_mean = False
    meaningless = (("icc", "The predictor of a discrete Weibull has no residual variance to compare with."),)
    _summed_terms = 32

    def _hazard(self, w: FloatArray, p: FamilyParameters) -> FloatArray:
        return -p.log("mu") * w ** p["shape"]

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        share_added = -np.expm1(-p["shape"] * np.log1p(1 / y))
        return log1m_exp(-self._hazard(y + 1, p) * share_added) - self._hazard(y, p)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        return -self._hazard(x + 1, p) if upper else log1m_exp(-self._hazard(x + 1, p))

    def _moment(self, order: int, first: Any, end: Any, log_mass: Any, p: FamilyParameters) -> FloatArray:
        """E[Y^order; first <= Y < end] / mass: the first terms one by one, and the rest from those of W."""
        total: Any = 0.0
        for step in range(self._summed_terms):
            y = first + np.full(1, float(step))
            total = total + np.where(y < end, y**order * np.exp(self.log_density(y, p) - log_mass), 0)
        ends = np.minimum(first + self._summed_terms, end), end

        def of_weibull(power: int) -> FloatArray:
            ratio = power / p["shape"]
            log_part = log_gamma_mass(1 + ratio, *(self._hazard(w, p) for w in ends)) - log_mass
            return np.exp(special.gammaln(1 + ratio) - ratio * np.log(-p.log("mu")) + log_part)

        def slope(w: FloatArray) -> FloatArray:
            density = p["shape"] * self._hazard(w, p) / w * np.exp(-self._hazard(w, p) - log_mass)
            return order * (w - 0.5) ** (order - 1) * density

        def euler_maclaurin(w: FloatArray) -> FloatArray:
            return (17 * slope(w) - slope(w - 0.5) - slope(w + 0.5)) / 180

        rest = of_weibull(1) - of_weibull(0) / 2
        if order == 2:
            rest = of_weibull(2) - rest - of_weibull(0) / 6
        return total + rest - between(euler_maclaurin, *ends)

    def mean(self, p: FamilyParameters) -> FloatArray:
        return self._moment(1, np.zeros(1), np.full(1, np.inf), 0.0, p)

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        return self._moment(1, np.maximum(lower + 1, 0), upper + 1, log_mass, p)

    def variance(self, p: FamilyParameters) -> FloatArray:
        return self._moment(2, np.zeros(1), np.full(1, np.inf), 0.0, p) - self.mean(p) ** 2

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return np.floor((rng.standard_exponential(shape) / -p.log("mu")) ** (1 / p["shape"]))

    def start(self, observations: Observations) -> dict[str, float]:
        mean = _mean_count(observations)
        return {"mu": mean / (1 + mean), "shape": 1.0}


class ConwayMaxwellPoisson(Distribution):
    """P(y) is proportional to mu^y / y!^shape. Every sum runs outwards from its largest term."""

    name = "com_poisson"
    may_vanish = ("shape",)
    dpars = (_RATE, precision("shape"))
    kind = "count"
    support = COUNTS
    mu_is_mean = False
    meaningless = (
        ("icc", "The predictor of com_poisson is not of the mean, so it has no residual variance."),
    )
    _widest = 300.0
    """The SD beyond which the terms are too many to sum. The Stan function has the same limit."""
    _most_steps = 3000

    def _log_term(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return times_log(y, p.log("mu")) - p["shape"] * special.gammaln(y + 1)

    def _peak(self, lower: Any, upper: Any, p: FamilyParameters) -> FloatArray:
        mode = np.floor(np.exp(p.log("mu") / p["shape"]))
        return np.where(mode < self._widest**2 * p["shape"], np.clip(mode, lower + 1, upper), np.nan)

    def _terms(self, lower: Any, upper: Any, p: FamilyParameters) -> Iterator[tuple[FloatArray, FloatArray]]:
        """The counts above `lower`, up to `upper`, with their terms relative to the largest."""
        peak, mu, shape = self._peak(lower, upper, p), p["mu"], p["shape"]
        up = down = 1 + 0 * peak
        yield peak, up
        for step in range(1, self._most_steps):
            up = np.where(peak + step > upper, 0, up * mu * (peak + step) ** -shape)
            down = np.where(peak - step <= np.maximum(lower, -1), 0, down * (peak - step + 1) ** shape / mu)
            yield from ((peak + step, up), (peak - step, down))
            if not (up + down > 1e-15).any():
                return
        yield peak, np.where(up + down > 1e-15, np.nan, 0)

    def _total(self, lower: Any, upper: Any, p: FamilyParameters) -> FloatArray:
        return np.asarray(sum(term for _, term in self._terms(lower, upper, p)))

    def _log_sum(self, lower: Any, upper: Any, p: FamilyParameters) -> FloatArray:
        return self._log_term(self._peak(lower, upper, p), p) + np.log(self._total(lower, upper, p))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return np.fmax(self._log_term(y, p) - self._log_sum(-1, np.inf, p), -np.inf)

    def log_inner_mass(self, lower: FloatArray, upper: FloatArray, p: FamilyParameters) -> FloatArray:
        return np.fmax(self._log_sum(lower, upper, p) - self._log_sum(-1, np.inf, p), -np.inf)

    def log_tail(self, x: FloatArray, p: FamilyParameters, upper: bool) -> FloatArray:
        end = np.full(1, np.inf)
        return self.log_inner_mass(x, end, p) if upper else self.log_inner_mass(-end, x, p)

    def _moments(self, lower: Any, upper: Any, p: FamilyParameters) -> tuple[FloatArray, FloatArray]:
        """The mean and the variance."""
        total = first = second = np.zeros(1)
        for y, term in self._terms(lower, upper, p):
            total, first, second = total + term, first + y * term, second + y * y * term
        self._require_summed(total)
        return first / total, second / total - (first / total) ** 2

    def _require_summed(self, total: FloatArray) -> None:
        if np.isnan(total).any():
            raise BrmspyError(
                f"For some draws and rows, the com_poisson counts have an SD above about {self._widest:g}, "
                "which is too wide to sum over. Stay near the fitted data, tighten the priors, or use "
                "negbinomial."
            )

    def mean(self, p: FamilyParameters) -> FloatArray:
        return self._moments(-1, np.inf, p)[0]

    def truncated_mean(
        self, lower: FloatArray, upper: FloatArray, log_mass: FloatArray, p: FamilyParameters
    ) -> FloatArray:
        return self._moments(lower, upper, p)[0]

    def variance(self, p: FamilyParameters) -> FloatArray:
        return self._moments(-1, np.inf, p)[1]

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        self._require_summed(total := self._total(-1, np.inf, p))
        left, draws = (1 - rng.random(shape)) * total, np.zeros(shape)
        for y, term in self._terms(-1, np.inf, p):
            draws, left = np.where((left > 0) & (term > 0), y, draws), left - term
        return draws

    def start(self, observations: Observations) -> dict[str, float]:
        mean = _mean_count(observations)
        shape = float(np.clip(mean / centre_and_spread(observations.y)[1] ** 2, 0.1, 3))
        return {"mu": mean**shape, "shape": shape}
