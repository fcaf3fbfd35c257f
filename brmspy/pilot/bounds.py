"""Coefficients with bounds, which (19) keeps inside them: which are near theirs, and where those lie."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from brmspy.arrays import FloatArray, IntArray
from brmspy.model.model import Model
from brmspy.pilot.curvature import positive_definite
from brmspy.pilot.elimination import marginal_information
from brmspy.pilot.estimate import Estimate
from brmspy.pilot.population import Population
from brmspy.priors.density import is_bounded

FAR = 4.0
"""Posterior SDs from a bound that hardly binds."""
SOFTNESS = 0.5
"""`s` of (19), in posterior SDs."""
ON_LOG_SCALE, LOG_SOFTNESS = ("lognormal", "log_uniform", "inv_gamma"), 10.0
"""These priors span orders of magnitude, and so large an `s` makes (19) an exponential."""
FEW_LEVELS = 15.0
"""With J levels, a block's variance may well be 1 + this / J times the pilot's."""
NEWTON_STEPS = 50


@dataclass(frozen=True, eq=False)
class Confined:
    """Some coefficients, with the numbers of (19)."""

    places: IntArray
    bounds: FloatArray
    """Lower and upper x places."""
    softness: FloatArray

    @property
    def log_constant(self) -> float:
        """The part of the log Jacobian that no parameter changes."""
        return float(np.log(-np.expm1(-np.diff(self.bounds, axis=0) / self.softness)).sum())


@dataclass(frozen=True, eq=False)
class Bounds:
    constant: IntArray
    near: IntArray
    """These come first, and the rest of the population follows them."""
    far: Confined
    """These move as if they had no bounds."""

    @property
    def held(self) -> IntArray:
        return np.concatenate([self.constant, self.near])


def sort_bounds(model: Model, population: Population, estimate: Estimate) -> Bounds:
    priors = population.priors[: population.n_linear]
    constant = np.flatnonzero([prior.is_constant for prior in priors])
    bounded = np.flatnonzero([is_bounded(prior) and not prior.is_constant for prior in priors])
    free, sds = np.setdiff1d(np.arange(len(priors)), constant), np.zeros(len(priors))
    if len(bounded):
        pairs = zip(model.blocks, estimate.covariances, strict=True)
        wide = tuple(covariance * (1 + FEW_LEVELS / len(block.levels)) for block, covariance in pairs)
        information = marginal_information(model, population, replace(estimate, covariances=wide))
        sds[free] = np.sqrt(np.linalg.inv(information[np.ix_(free, free)]).diagonal())
    (lower, upper), values = _bounds(population, bounded), estimate.values[bounded]
    far = bounded[np.minimum(values - lower, upper - values) > FAR * sds[bounded]]
    return Bounds(
        constant, np.setdiff1d(bounded, far), Confined(far, _bounds(population, far), SOFTNESS * sds[far])
    )


def _bounds(population: Population, places: IntArray) -> FloatArray:
    return np.reshape([(population.priors[i].lower, population.priors[i].upper) for i in places], (-1, 2)).T


def near_map(
    population: Population, estimate: Estimate, places: IntArray, information: FloatArray
) -> tuple[Confined, FloatArray, FloatArray]:
    """With the centre and triangular root of their `y` in (19), from their marginal information."""
    bounds = _bounds(population, places)
    if not len(places):
        return Confined(places, bounds, np.zeros(0)), np.zeros(0), np.zeros((0, 0))
    point, curvature = _peak(population, estimate, places, positive_definite(information))
    is_logged = [population.priors[i].name in ON_LOG_SCALE for i in places]
    softness = np.where(is_logged, LOG_SOFTNESS, SOFTNESS) * np.sqrt(np.linalg.inv(curvature).diagonal())
    room = -np.expm1(-np.abs(point - bounds) / softness)
    slopes = 1 / ((1 / room).sum(axis=0) - 1)
    factor = np.linalg.cholesky(positive_definite(curvature * np.outer(slopes, slopes)))
    root = solve_triangular(factor, np.eye(len(places)), lower=True).T
    return Confined(places, bounds, softness), point + softness * np.log(room[0] / room[1]), root


def _peak(
    population: Population, estimate: Estimate, places: IntArray, information: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """And the curvature there, of the pilot's log density plus the log of the distance to each bound.

    Those logs make the peak and curvature about the mean and precision of the truncated posterior.
    """
    (lower, upper), values = _bounds(population, places), estimate.values[places]
    # Only a coefficient that the pilot held at its bound has a slope there.
    slope = _slopes(population, estimate)[places] * ((values <= lower) | (values >= upper))
    margin = np.minimum(information.diagonal() ** -0.5, (upper - lower) / 4)
    point = np.clip(values, lower + margin, upper - margin)
    for _ in range(NEWTON_STEPS):
        below, above = 1 / (point - lower), 1 / (upper - point)
        curvature = information + np.diag(below**2 + above**2)
        gradient = slope - information @ (point - values) + below - above
        step = np.linalg.solve(curvature, gradient)
        if step @ gradient < 1e-6:
            break
        point += step / max(1, np.max(-step * below) / 0.9, np.max(step * above) / 0.9)
    return point, curvature


def _slopes(population: Population, estimate: Estimate) -> FloatArray:
    """Of the pilot's log density in each coefficient."""
    pull = estimate.prior_precision * (estimate.values[: population.n_linear] - estimate.prior_mean)
    return np.concatenate([estimate.score[:, p] @ x for p, x in enumerate(estimate.design.fixed)]) - pull
