"""The pilot of any model, by damped Newton steps on its expected log density."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model.model import Model
from brmspy.pilot.curvature import latent_prior_slopes, positive_definite
from brmspy.pilot.estimate import Estimator
from brmspy.pilot.population import Population
from brmspy.pilot.rows import RowDesign, columns_of, level_sums
from brmspy.pilot.working import Point, Working
from brmspy.priors.density import constrain, is_bounded, latent_log_prior
from brmspy.solver.crossproducts import CrossProducts

STEP_LENGTHS = (1.0, 0.5, 0.2, 0.05, 0.01)
FAR = 8.0
"""In units of a channel's scale."""
ONE_SIDED = 1 / 3
"""The trust in a level whose likelihood has no peak. Sparse binary data mix worse at 0 and at 1."""


class GeneralEstimator(Estimator):
    usual_rounds = most_rounds = 25

    def __init__(
        self, model: Model, population: Population, design: RowDesign, values: FloatArray, scales: FloatArray
    ) -> None:
        super().__init__(model, population, design, values, scales)
        self.working = Working(model, population)
        self.gain = np.inf

    def point(self) -> Point:
        # The cap keeps the averaging inside the support, and the first rounds from running away.
        variance = np.minimum(self.variance, 4 * self.scales[: len(self.variance), None] ** 2)
        return Point(self.eta(), variance, self.values[self.linear.stop :], self.residuals)

    def _units(self) -> FloatArray:
        """For finite differences. One wild response can make the first guess far coarser than the noise."""
        units, population = self.scales.copy(), self.population
        for position, response in enumerate(self.model.responses):
            if (
                noise := response.family.noise or ""
            ) in response.scalars and response.observations.se is None:
                place, mean = (
                    population.n_linear + population.scalars[position, noise],
                    response.predictors["mu"],
                )
                units[mean] = min(
                    units[mean], 10 * float(constrain(self.values[place], population.priors[place]))
                )
        return units

    def has_settled(self) -> bool:
        return self.gain < 0.5

    def weighted_response(self) -> tuple[CrossProducts, FloatArray]:
        point, channels = self.point(), np.arange(self.working.n_predictors)
        score, information = self.working.derivatives(point, channels, self._units(), crossed=False)
        weights = information.diagonal(axis1=1, axis2=2).T
        least = 1e-3 * np.abs(weights).mean(axis=1, keepdims=True)
        # A far outlier is flat. With more weight than its slope calls for, it would stall each step.
        weights = np.where(weights <= 0, np.minimum(score.T**2, least), np.maximum(weights, least))
        return self.rows.cross(weights.ravel()), (weights * (point.eta - self.offsets) + score.T).ravel()

    def move(
        self, coefficients: FloatArray, effects: list[FloatArray], ridge: FloatArray, mean: FloatArray
    ) -> None:
        old_coefficients, old_effects = self.values[self.linear].copy(), self.effects
        before = self._objective(ridge, mean)
        for length in (*STEP_LENGTHS, 0.0):
            self.values[self.linear] = old_coefficients + length * (coefficients - old_coefficients)
            self.effects = [old + length * (new - old) for old, new in zip(old_effects, effects, strict=True)]
            self.gain = self._objective(ridge, mean) - before
            if self.gain >= 0:
                return

    def _objective(self, ridge: FloatArray, mean: FloatArray) -> float:
        penalty = ridge @ (self.values[self.linear] - mean) ** 2
        for effects, covariance in zip(self.effects, self.covariances, strict=True):
            penalty += np.trace(np.linalg.solve(covariance, effects.T @ effects))
        return float(
            self.working.at(self.point(), np.zeros((1, self.working.n_channels))).sum() - penalty / 2
        )

    def update_scalars(self) -> None:
        """One Newton step on the scalars and the intercepts together, since they are often confounded."""
        if "rescor" in self.residuals:
            self._update_rescor()
        n_predictors, priors = self.working.n_predictors, self.population.scalar_priors
        if not priors:
            return
        movable = {
            p: at
            for p, at in self.population.intercepts.items()
            if not is_bounded(self.population.priors[at])
        }
        intercepts = list(movable.values())
        channels = np.array([*movable, *range(n_predictors, self.working.n_channels)])
        places = np.array([*intercepts, *range(self.linear.stop, self.population.size)])
        point, ridge = self.point(), self.prior_precision()[intercepts]
        distance = self.values[intercepts] - self.prior_mean[intercepts]
        score, information = self.working.derivatives(point, channels, self._units())
        slope, bend = latent_prior_slopes(point.scalars, priors)
        hessian = positive_definite(information.sum(axis=0) + np.diag(np.r_[ridge, bend]))
        step = np.linalg.solve(hessian, score.sum(axis=0) + np.r_[-ridge * distance, slope])
        step /= max(1, np.abs(step / self.scales[channels]).max() / 1.5)

        steps = np.outer((*STEP_LENGTHS, 0.0), step)
        total = self.working.at(point, steps @ np.eye(self.working.n_channels)[channels]).sum(axis=1)
        total -= (distance + steps[:, : len(movable)]) ** 2 @ ridge / 2
        for prior, tried in zip(priors, (point.scalars + steps[:, len(movable) :]).T, strict=True):
            total += latent_log_prior(tried, prior)
        if np.isfinite(total).any():
            self.values[places] += steps[np.nanargmax(total)]

    def _update_rescor(self) -> None:
        responses, point = self.model.responses, self.point()
        means = [response.predictors["mu"] for response in responses]
        fitted = [r.family.link().inverse(point.eta[mean]) for r, mean in zip(responses, means, strict=True)]
        residuals = np.array([response.observations.y for response in responses]) - fitted
        weights, spread = self.model.row_weights(0), point.variance[means]
        weights = np.ones(len(spread.T)) if weights is None else weights
        if responses[0].family.distribution.has_heavy_tails:
            weights = weights * _student_weights(residuals, weights)
        covariance = (weights * residuals) @ residuals.T + np.diag(spread @ weights)
        sds = np.sqrt(covariance.diagonal())
        self.residuals = {"rescor": 0.98 * covariance / np.outer(sds, sds) + 0.02 * np.eye(len(sds))}

    def curvature(self) -> tuple[FloatArray, FloatArray, tuple[FloatArray, ...]]:
        point = self.point()
        score, information = self.working.derivatives(
            point, np.arange(self.working.n_channels), self._units()
        )
        return score, information, self._trust(replace(point, variance=0 * point.variance))

    def _trust(self, point: Point) -> tuple[FloatArray, ...]:
        """Distrust a level whose rows all gain from an endless move, as when they are all successes."""
        trust = tuple(np.ones(effects.shape) for effects in self.effects)
        for predictor in {p for block in self.model.blocks for p in block.predictors}:
            far = FAR * self.scales[predictor] * np.eye(self.working.n_channels)[predictor]
            here, up, down = self.working.at(point, np.outer((0, 1, -1), far))
            resists = np.column_stack([up < here, down < here]).astype(float)
            for block, rows, weights in zip(self.model.blocks, self.design.effects, trust, strict=True):
                is_peaked = level_sums(rows.index, resists, rows.n_levels).all(axis=1)
                weights[:, columns_of(block.predictors, predictor)] = np.where(is_peaked, 1, ONE_SIDED)[
                    :, None
                ]
        return trust


def _student_weights(residuals: FloatArray, counts: FloatArray, nu: float = 4.0) -> FloatArray:
    """EM's weights, (nu + k) / (nu + r' S^-1 r), or one wild row would decide the correlations."""
    scatter = np.diag(np.median(residuals**2, axis=1))
    for _ in range(5):
        distances = np.sum(residuals * np.linalg.lstsq(scatter, residuals)[0], axis=0)
        weights = (nu + len(residuals)) / (nu + distances)
        scatter = (counts * weights * residuals) @ residuals.T / counts.sum()
    return np.asarray(weights)
