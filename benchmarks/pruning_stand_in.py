"""Pruning and posterior intervals without MCMC, for a balanced design of subjects crossed with items.

Each subject sees each item once in both conditions. A grouping factor then enters only through the 2 x 2 mean
squares of its levels' means and differences, which are Wishart and independent of the residual mean square.
So the restricted likelihood peaks in closed form, and the posterior is a small quadrature.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, ndtr

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.pruning.result import Rule

NO_SLOPE, UNCORRELATED, CORRELATED = range(3)
"""A factor's structure. Arrays of them are data sets x (subjects, items)."""

_ANGLES = (np.arange(36) + 0.5) / 10
_SDS = np.sinh(_ANGLES)
"""The quadrature's SDs, in errors of one level's estimate."""
_CORRELATIONS, _CORRELATION_WEIGHTS = np.polynomial.legendre.leggauss(12)


@dataclass(frozen=True)
class Summaries:
    squares: FloatArray
    """Data sets x factors x 2 x 2, scaled so that with no group effects their mean is sigma^2 I."""
    residual: FloatArray
    difference: FloatArray
    levels: tuple[int, int]
    prior_scale: float
    """Of the default half-t priors, in residual SDs."""

    @staticmethod
    def of(y: FloatArray) -> Summaries:
        """`y` is data sets x subjects x items x conditions."""
        _, subjects, items, _ = y.shape
        rotated = y @ np.array([[1, -1], [1, 1]]) / 2**0.5
        grand = rotated.mean(axis=(1, 2), keepdims=True)
        by_subject, by_item = (rotated.mean(axis=axis, keepdims=True) - grand for axis in (2, 1))
        squares = [
            np.einsum("dsia,dsib->dab", means, means) * rows / (levels - 1)
            for means, rows, levels in ((by_subject, items, subjects), (by_item, subjects, items))
        ]
        rest = np.square(rotated - grand - by_subject - by_item).sum(axis=(1, 2, 3))
        residual = rest / (2 * (subjects - 1) * (items - 1))
        scale = float(np.sqrt(y.var(axis=(1, 2, 3)).mean() / residual.mean()))
        return Summaries(np.stack(squares, 1), residual, grand[:, 0, 0, 1] * 2**0.5, (subjects, items), scale)

    @property
    def freedom(self) -> IntArray:
        return np.array(self.levels) - 1

    @property
    def residual_freedom(self) -> int:
        return 2 * int(self.freedom.prod())

    def everywhere(self, structure: int) -> IntArray:
        return np.full((len(self.residual), 2), structure)

    def deviance(self, structure: IntArray) -> FloatArray:
        """By REML, up to a constant: mean squares below the residual's, or with no SD, are pooled with it."""
        diagonals = self.squares.diagonal(axis1=2, axis2=3)
        squares = np.where((structure == CORRELATED)[..., None], np.linalg.eigvalsh(self.squares), diagonals)
        is_absent = (structure == NO_SLOPE)[..., None] & [False, True]
        variance = self.residual
        for _ in range(5):
            is_pooled = is_absent | (squares < variance[:, None, None])
            variance = self._pooled(squares, is_pooled)
        fitted = np.where(is_pooled, variance[:, None, None], squares)
        own = (self.freedom[:, None] * (np.log(fitted) + squares / fitted)).sum(axis=(1, 2))
        return own + self.residual_freedom * (np.log(variance) + self.residual / variance)

    def _pooled(self, squares: FloatArray, is_pooled: BoolArray) -> FloatArray:
        weights = is_pooled * self.freedom[:, None]
        total = (weights * squares).sum(axis=(1, 2)) + self.residual_freedom * self.residual
        return total / (weights.sum(axis=(1, 2)) + self.residual_freedom)

    def prune(self, rule: Rule) -> IntArray:
        """The screen's choice of slopes and correlations. The intercepts stay."""
        structure, is_linked = self.everywhere(UNCORRELATED), self.everywhere(0) > 0
        rises = [self._rise(structure, np.arange(2) == factor, UNCORRELATED, NO_SLOPE) for factor in range(2)]
        weaker = np.argmin(rises, axis=0)[:, None] == np.arange(2)
        for chosen in (weaker, ~weaker):
            alone = self._rise(structure, chosen, UNCORRELATED, NO_SLOPE)
            joint = self._rise(structure, chosen, CORRELATED, NO_SLOPE)
            is_weak = (alone < 1e-3) | (chdtrc(1, alone) / 2 >= rule.sd)
            is_saved = (chdtrc(1, joint) + chdtrc(2, joint)) / 2 < rule.correlated_sd
            is_linked |= chosen & (is_weak & is_saved)[:, None]
            structure = np.where(chosen & (is_weak & ~is_saved)[:, None], NO_SLOPE, structure)
        for chosen in np.eye(2, dtype=bool):
            is_clear = chdtrc(1, self._rise(structure, chosen, CORRELATED, UNCORRELATED)) < rule.correlation
            structure = np.where(
                chosen & (structure > 0) & (is_clear[:, None] | is_linked), CORRELATED, structure
            )
        return structure

    def _rise(self, structure: IntArray, chosen: BoolArray, larger: int, smaller: int) -> FloatArray:
        small, large = (self.deviance(np.where(chosen, each, structure)) for each in (smaller, larger))
        return np.maximum(small - large, 0)

    def excludes_zero(self, structure: IntArray, effect: float) -> BoolArray:
        """Whether the 95% posterior interval does, once `effect` is added to the data."""
        slope_squares = self.squares[..., 1, 1:]
        pooled = self._pooled(slope_squares, (structure == NO_SLOPE)[..., None])
        variance = np.where((structure == NO_SLOPE).all(axis=1), pooled, self.residual)
        z = abs(self.difference + effect) / np.sqrt(2 * variance / np.prod(self.levels))
        subjects, items = (self._slope_posteriors[k][structure[:, k], np.arange(len(z))] for k in range(2))
        sds = np.append(0, _SDS)
        tails = ndtr(-z[:, None, None] / np.sqrt(1 + sds[:, None] ** 2 + sds**2))
        return np.einsum("ds,dsi,di->d", subjects, tails, items) < 0.025

    @cached_property
    def _slope_posteriors(self) -> list[FloatArray]:
        """For each factor: structures x data sets x slope SDs, the first of which is zero."""
        found = np.zeros((2, 3, len(self.residual), 1 + len(_SDS)))
        found[:, NO_SLOPE, :, 0] = 1
        for k in range(2):
            found[k, UNCORRELATED, :, 1:] = self._slope_posterior(k, np.zeros(1), np.ones(1))
            found[k, CORRELATED, :, 1:] = self._slope_posterior(k, _CORRELATIONS, _CORRELATION_WEIGHTS)
        return list(found)

    def _slope_posterior(self, factor: int, correlations: FloatArray, weights: FloatArray) -> FloatArray:
        """Under half-t(3) priors on the SDs and LKJ(1), with sigma at its estimate from 500 or more df."""
        slope, intercept, correlation = np.meshgrid(_SDS, _SDS, correlations, indexing="ij")
        first, second, between = 1 + intercept**2, 1 + slope**2, correlation * intercept * slope
        determinant = first * second - between**2
        scale = self.prior_scale * np.sqrt(2 * self.levels[1 - factor])
        prior = weights * np.sqrt(first * second)
        prior /= ((1 + (intercept / scale) ** 2 / 3) * (1 + (2 * slope / scale) ** 2 / 3)) ** 2
        half = self.freedom[factor] / 2
        inverse = (np.stack([second, -between, -between, first]) / determinant).reshape(4, -1)
        constant = (np.log(prior) - half * np.log(determinant)).ravel()
        squares = self.squares[:, factor].reshape(-1, 4) / self.residual[:, None]
        parts = []
        for chunk in np.array_split(squares, 1 + len(squares) // 20):
            log_density = constant - half * chunk @ inverse
            density = np.exp(np.maximum(log_density - log_density.max(axis=1, keepdims=True), -60))
            parts.append(density.reshape(len(chunk), len(_SDS), -1).sum(axis=2))
        marginal = np.concatenate(parts)
        return marginal / marginal.sum(axis=1, keepdims=True)
