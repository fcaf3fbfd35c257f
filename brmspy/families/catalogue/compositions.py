"""Families of several columns, which divide a whole among categories: counts, or shares that sum to one.

The response is rows x categories, and so are its mean and its simulations.
"""

import numpy as np
from numpy.random import Generator
from scipy import special

from brmspy.arrays import FloatArray
from brmspy.design.encoded import Observations
from brmspy.families.catalogue.categories import Categorical, log_softmax
from brmspy.families.distribution import COUNTS, Support
from brmspy.families.parameters import SIGMA, Dpar, FamilyParameters, precision
from brmspy.families.quadrature import normal_rule
from brmspy.families.special import LOG_ROOT_TWO_PI, log_rising_ratio

_SHARES = Support("above 0 and below 1", 0, 1)
_NO_ICC = ("icc", "Shares have no residual variance that is on the scale of one category's log odds.")


def _by_category(y: FloatArray, like: FloatArray) -> FloatArray:
    """Rows x categories, to broadcast against categories x ... x rows."""
    return np.expand_dims(y.T, tuple(range(1, like.ndim - 1)))


def log_multinomial(y: FloatArray) -> FloatArray:
    return np.asarray(special.gammaln(y.sum(axis=1) + 1) - special.gammaln(y + 1).sum(axis=1))


def _dirichlet(rng: Generator, shapes: FloatArray) -> FloatArray:
    """Over the last axis. Gamma(a) is Gamma(a + 1) U^(1 / a), whose log does not underflow for a small a."""
    logs = np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
    return np.asarray(special.softmax(logs, axis=-1))


class Multinomial(Categorical):
    name = "multinomial"
    columns = "counts"
    support = COUNTS
    terms = ("trials", "weights")

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        return self._given(y, self.log_probabilities(p))

    def _given(self, y: FloatArray, logs: FloatArray) -> FloatArray:
        return np.asarray(log_multinomial(y) + np.sum(_by_category(y, logs) * logs, axis=0))

    def mean(self, p: FamilyParameters) -> FloatArray:
        return p["trials"][..., None] * super().mean(p)

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        shares = self._row_shares(rng, p, (*shape, len(p.observations.categories)))
        return rng.multinomial(p["trials"].astype(np.int64), shares).astype(float)

    def _row_shares(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return np.broadcast_to(super().mean(p), shape)


class DirichletMultinomial(Multinomial):
    """Each row has probabilities of its own, which are Dirichlet with precision phi."""

    name = "dirichlet_multinomial"
    dpars = (*Categorical.dpars, precision("phi"))
    meaningless = (_NO_ICC,)

    def _row_shares(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        return _dirichlet(rng, p["phi"][..., None] * super()._row_shares(rng, p, shape))

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        """The multinomial, times factors that go to 1 as phi grows."""
        logs = self.log_probabilities(p)
        factors = log_rising_ratio(p["phi"] * np.exp(logs), _by_category(y, logs)).sum(axis=0)
        return self._given(y, logs) + factors - log_rising_ratio(p["phi"], y.sum(axis=1))

    def start(self, observations: Observations) -> dict[str, float]:
        return {"phi": 10.0}


class Dirichlet(Categorical):
    """The concentrations are phi times the mean shares."""

    name = "dirichlet"
    columns = "shares"
    dpars = (*Categorical.dpars, precision("phi"))
    support = _SHARES
    meaningless = (_NO_ICC,)

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        shapes = p["phi"] * np.exp(self.log_probabilities(p))
        terms = (shapes - 1) * _by_category(np.log(y), shapes) - special.gammaln(shapes)
        return np.asarray(special.gammaln(p["phi"]) + terms.sum(axis=0))

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        shapes = p["phi"][..., None] * self.mean(p)
        return _dirichlet(rng, np.broadcast_to(shapes, (*shape, shapes.shape[-1])))

    def start(self, observations: Observations) -> dict[str, float]:
        return {"phi": float(len(observations.categories))}


class LogisticNormal(Categorical):
    """The log ratios of the shares to the reference's are multivariate normal (Aitchison and Shen, 1980)."""

    name = "logistic_normal"
    columns = "shares"
    dpars = (Dpar("mu", ("identity",)), SIGMA)
    by_category = ("mu", "sigma")
    support = _SHARES
    meaningless = (_NO_ICC,)
    is_correlated = True

    def log_ratios(self, y: FloatArray, categories: tuple[str, ...]) -> FloatArray:
        """Rows x the categories but the reference."""
        reference = self.reference(categories)
        assert reference is not None
        return np.delete(np.log(y / y[:, [reference]]), reference, axis=1)

    def _normal(self, p: FamilyParameters) -> tuple[list[FloatArray], list[FloatArray], FloatArray]:
        """The means and SDs by category, and the Cholesky factor of the correlations."""
        means, sds = (
            [p[name] for name in self.names(k, p.observations.categories)] for k in self.by_category
        )
        factor = np.eye(len(means)) if p.correlation is None else np.linalg.cholesky(p.correlation)
        return means, [np.where(sd > 0, sd, np.nan) for sd in sds], np.asarray(factor)

    def log_density(self, y: FloatArray, p: FamilyParameters) -> FloatArray:
        means, sds, factor = self._normal(p)
        ratios = self.log_ratios(y, p.observations.categories).T
        scores = [(ratio - mean) / sd for ratio, mean, sd in zip(ratios, means, sds, strict=True)]
        whitened = np.linalg.inv(factor) @ np.stack(np.broadcast_arrays(*scores), axis=-2)
        log_scale = np.log(np.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1, keepdims=True)
        log_scale = log_scale + sum(np.log(sd) + LOG_ROOT_TWO_PI for sd in sds)
        return np.asarray(-0.5 * np.square(whitened).sum(axis=-2) - log_scale - np.log(y).sum(axis=1))

    def sample(self, rng: Generator, p: FamilyParameters, shape: tuple[int, ...]) -> FloatArray:
        means, sds, factor = self._normal(p)
        noise = np.moveaxis(rng.standard_normal((*shape, len(means))) @ factor.mT, -1, 0)
        odds = [mean + sd * own for mean, sd, own in zip(means, sds, noise, strict=True)]
        return np.moveaxis(np.exp(log_softmax(self.with_reference(odds, p))), 0, -1)

    def mean(self, p: FamilyParameters) -> FloatArray:
        """It has no closed form, so the normal is integrated out."""
        means, sds, factor = self._normal(p)
        typical = np.moveaxis(np.exp(log_softmax(self.with_reference(means, p))), 0, -1)
        total = np.zeros_like(typical)
        for node, weight in zip(*normal_rule(len(means), max(map(np.nanmax, sds))), strict=True):
            noise = np.moveaxis(factor @ node, -1, 0)[..., None]
            shifts = self.with_reference([sd * own for sd, own in zip(sds, noise, strict=True)], p)
            odds = typical * np.moveaxis(np.exp(log_softmax(shifts)), 0, -1)
            total += odds * (weight / odds.sum(axis=-1, keepdims=True))
        return total

    def start(self, observations: Observations) -> dict[str, float]:
        return {
            "sigma": float(self.log_ratios(observations.y, observations.categories).std(axis=0).mean()) or 1.0
        }
