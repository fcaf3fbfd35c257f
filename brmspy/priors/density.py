"""The prior of one scalar parameter, truncated to its bounds, and the map from those to the real line."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.priors.distributions import DISTRIBUTIONS, INF, Pair
from brmspy.priors.shrinkage import ARGUMENTS as SHRINKAGE

NORMAL_INTERQUARTILE_RANGE = 1.349


@dataclass(frozen=True)
class Density:
    """`name` is a Stan distribution, `flat`, `constant` or `log_uniform`. The bounds lie in its support."""

    name: str
    args: tuple[float, ...] = ()
    lower: float = -INF
    upper: float = INF

    @property
    def is_proper(self) -> bool:
        return self.name != "flat"

    @property
    def is_constant(self) -> bool:
        return self.name == "constant"

    @property
    def is_shrunk(self) -> bool:
        """Whether it is one coefficient's share of a joint prior. On its own it then adds nothing."""
        return self.name in SHRINKAGE

    @cached_property
    def log_mass(self) -> float:
        """The log of the untruncated density's mass within the bounds."""
        if self.name in ("flat", "constant", *SHRINKAGE):
            return 0.0
        if self.name == "log_uniform":
            mass = math.log(self.upper) - math.log(self.lower)
        else:
            start, end, _ = self._probability_range()
            mass = end - start
        return math.log(mass) if mass > 0 else -INF

    def log_density(self, x: ArrayLike) -> FloatArray:
        """Normalised over the bounds. A constant is no parameter, and adds nothing."""
        values = np.asarray(x, dtype=float)
        if self.is_constant:
            return np.zeros(values.shape)
        with np.errstate(all="ignore"):
            density = self._untruncated(values) - self.log_mass
        inside = (values >= self.lower) & (values <= self.upper) & ~np.isnan(density)
        return np.where(inside, density, -INF)

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> FloatArray:
        if self.name == "flat":
            raise BrmspyError("A flat prior has no draws. Set a proper one with set_prior().")
        if self.is_shrunk:
            raise BrmspyError(f"Under {self.name}(), a coefficient has no prior of its own to draw from.")
        if self.is_constant:
            return np.full(size, self.args[0])
        if self.name == "log_uniform":
            return np.exp(rng.uniform(math.log(self.lower), math.log(self.upper), size))
        start, end, from_above = self._probability_range()
        quantile = self._in_scipy().isf if from_above else self._in_scipy().ppf
        with np.errstate(over="ignore", divide="ignore"):  # A very vague prior reaches past floating point.
            return np.clip(quantile(rng.uniform(start, end, size)), self.lower, self.upper)

    def normal_approximation(self) -> Pair:
        """A centre and a precision, which ignore truncation."""
        if self.is_constant:
            return self.args[0], INF
        uninformative = min(max(0.0, self.lower), self.upper), 0.0
        if self.name in ("flat", "log_uniform", *SHRINKAGE):
            return uninformative
        with np.errstate(all="ignore"):
            closed_form = DISTRIBUTIONS[self.name].as_normal
            centre, precision = closed_form(*np.array(self.args)) if closed_form else self._from_quartiles()
        return (float(centre), float(precision)) if np.isfinite([centre, precision]).all() else uninformative

    def _from_quartiles(self) -> Pair:
        first, median, third = self._in_scipy().ppf([0.25, 0.5, 0.75])
        return median, (NORMAL_INTERQUARTILE_RANGE / (third - first)) ** 2

    def _untruncated(self, x: FloatArray) -> FloatArray:
        if self.name in ("flat", *SHRINKAGE):
            return np.zeros(x.shape)
        if self.name == "log_uniform":
            return -np.log(x)
        closed_form = DISTRIBUTIONS[self.name].log_pdf
        return closed_form(x, *self.args) if closed_form else self._in_scipy().logpdf(x)

    def _probability_range(self) -> tuple[float, float, bool]:
        """The bounds as tail probabilities, and whether of the upper tail, where those keep more digits."""
        (below_lower, above_lower), (below_upper, above_upper) = map(self._tails, (self.lower, self.upper))
        return (above_upper, above_lower, True) if below_lower > 0.5 else (below_lower, below_upper, False)

    def _tails(self, x: float) -> Pair:
        distribution = DISTRIBUTIONS[self.name]
        least, most = distribution.support(*self.args)
        if not least < x < most:
            return (0.0, 1.0) if x <= least else (1.0, 0.0)
        if distribution.tails:
            return distribution.tails(x, *self.args)
        with np.errstate(all="ignore"):
            return self._in_scipy().cdf(x), self._in_scipy().sf(x)

    def _in_scipy(self) -> Any:
        from scipy import stats

        name, *arguments = DISTRIBUTIONS[self.name].in_scipy(*self.args)
        return getattr(stats, name)(*arguments)


def bounded_density(name: str, args: tuple[float, ...], lower: float, upper: float) -> Density:
    """The density within the bounds, which its own support narrows. They may leave it no room."""
    if name == "constant":
        return Density(name, args, max(lower, args[0]), min(upper, args[0]))
    if name == "flat":
        is_interval = math.isfinite(lower) and math.isfinite(upper)
        return (
            Density("uniform", (lower, upper), lower, upper)
            if is_interval
            else Density(name, (), lower, upper)
        )
    least, most = map(math.exp, args) if name == "log_uniform" else DISTRIBUTIONS[name].support(*args)
    return Density(name, args, max(lower, least), min(upper, most))


def constrain(latent: ArrayLike, prior: Density) -> FloatArray:
    x = np.asarray(latent, dtype=float)
    match bool(np.isfinite(prior.lower)), bool(np.isfinite(prior.upper)):
        case True, True:
            return prior.lower + (prior.upper - prior.lower) * expit(x)
        case True, False:
            return prior.lower + np.exp(x)
        case False, True:
            return prior.upper - np.exp(x)
    return x


def unconstrain(value: ArrayLike, prior: Density) -> FloatArray:
    x = np.asarray(value, dtype=float)
    if prior.is_constant:
        return np.zeros(x.shape)
    match bool(np.isfinite(prior.lower)), bool(np.isfinite(prior.upper)):
        case True, True:
            return np.log(x - prior.lower) - np.log(prior.upper - x)
        case True, False:
            return np.log(x - prior.lower)
        case False, True:
            return np.log(prior.upper - x)
    return x


def latent_log_prior(latent: ArrayLike, prior: Density) -> FloatArray:
    """The prior as a density on the real line. A constant's stand-in is standard normal."""
    x = np.asarray(latent, dtype=float)
    if prior.is_constant:
        return -0.5 * x**2
    return prior.log_density(constrain(x, prior)) + log_slope(x, prior)


def log_slope(latent: FloatArray, prior: Density) -> FloatArray:
    """Of `constrain`."""
    if np.isfinite(prior.lower) and np.isfinite(prior.upper):
        return np.log(prior.upper - prior.lower) + log_expit(latent) + log_expit(-latent)
    return latent * is_bounded(prior)


def latent_mode(prior: Density) -> float:
    """Where a proper prior peaks on the real line, by ever finer grids."""
    best = 0.0 if is_bounded(prior) else prior.normal_approximation()[0]
    for reach in (30.0, 1.0, 0.03, 0.001):
        grid = best + np.linspace(-reach, reach, 61)
        best = float(grid[np.nanargmax(latent_log_prior(grid, prior))])
    return best


def is_bounded(prior: Density) -> bool:
    return bool(np.isfinite(prior.lower) or np.isfinite(prior.upper))


def inside(value: float, prior: Density, margin: float) -> float:
    """`value` if the bounds allow it; otherwise a point up to `margin` inside the nearer bound."""
    if prior.lower < value < prior.upper:
        return value
    margin = min(margin, (prior.upper - prior.lower) / 4)
    return prior.lower + margin if value <= prior.lower else prior.upper - margin
