"""Penalised, iteratively reweighted least squares: roughly where the posterior is, and how it curves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from brmspy.arrays import FloatArray
from brmspy.model.model import Model
from brmspy.parameters.declarations import Arrays
from brmspy.pilot.population import Population
from brmspy.pilot.rows import RowDesign, columns_of
from brmspy.pilot.spreads import level_covariances, under_prior, update_covariance
from brmspy.priors.density import inside, is_bounded
from brmspy.solver.crossproducts import CrossProducts, Effects, MixedDesign
from brmspy.solver.system import factorise

SETTLED, CREEPING = 0.02, 0.1
"""The largest change of a log SD or a scalar at which the rounds stop; and after the usual rounds."""
SAME_SPREAD, SAME_FIT = 0.4, 2.0
"""How far two pilots of one mode may differ: in a log SD or a scalar, and in standard errors of the fit."""
TAIL = 2.0
"""SDs from a prior's centre."""
PINNED = 1e8
"""A coefficient held at a value has this many times the information that the data give it."""


@dataclass(frozen=True, eq=False)
class Estimate:
    design: RowDesign
    values: FloatArray
    """The population vector."""
    effects: tuple[FloatArray, ...]
    covariances: tuple[FloatArray, ...]
    penalty_sds: tuple[float, ...]
    prior_mean: FloatArray
    prior_precision: FloatArray
    """Of the coefficients, as normal priors with the same pull at `values`."""
    score: FloatArray
    """Rows x channels."""
    information: FloatArray
    """Rows x channels x channels."""
    trust: tuple[FloatArray, ...]
    """By block, levels x columns, from 0 to 1: how far a level's likelihood is like a normal curve."""
    residuals: Arrays
    """The parameters of the model's residual structure, by key."""


class Estimator(ABC):
    usual_rounds: int
    most_rounds: int

    def __init__(
        self, model: Model, population: Population, design: RowDesign, values: FloatArray, scales: FloatArray
    ) -> None:
        self.model, self.population, self.design = model, population, design
        self.values, self.scales = values.copy(), scales
        self.linear = slice(population.n_linear)
        self.rows = _stack_predictors(model, design)
        self.offsets = np.array(design.offsets)
        self.effects = [np.zeros((e.n_levels, e.matrix.shape[1])) for e in design.effects]
        self.covariances = [
            np.diag((scales[list(block.predictors)] / _root_mean_squares(block.matrix)) ** 2 / 2)
            for block in model.blocks
        ]
        self.penalised = [
            (population.of_key[each.key], each.sd.parameters[0].prior) for each in population.penalised
        ]
        units = np.zeros(population.n_linear)
        for span, scale in zip(population.of_predictor, scales, strict=False):
            units[span] = scale
        columns = np.hstack(design.fixed) if self.penalised else np.zeros(0)
        self.penalty_sds = [
            float(units[at[0]] / _root_mean_squares(columns[:, at]).mean()) for at, _ in self.penalised
        ]
        priors = population.priors[self.linear]
        approximations = np.array([prior.normal_approximation() for prior in priors]).reshape(-1, 2)
        self.prior_mean, self.peak_precision = (
            approximations[:, 0],
            np.nan_to_num(approximations[:, 1], posinf=0),
        )
        self.is_heavy = np.array([prior.name != "normal" for prior in priors], dtype=bool)
        self.pinned = {i: prior.lower for i, prior in enumerate(priors) if prior.is_constant}
        self.values[list(self.pinned)] = list(self.pinned.values())
        self.variance = np.zeros(self.offsets.shape)
        self.residuals = {
            each.key: each.typical()
            for each in model.residuals.declare([r.name for r in model.responses], ())
        }

    def run(self) -> Estimate:
        for done in range(1, self.most_rounds + 1):
            before = self._summary()
            self._update_spreads(self._solve())
            self.update_scalars()
            change = np.abs(self._summary() - before).max(initial=0)
            if change < (SETTLED if done < self.usual_rounds else CREEPING) and self.has_settled():
                break
        self._solve()
        return self.estimate(*self.curvature())

    def resume(self, earlier: Estimator) -> None:
        """Start where the pilot of a variant of this model ended."""
        self.values = self.population.adopt(earlier.values, earlier.population)
        self.effects, self.covariances = earlier.effects, earlier.covariances
        self.penalty_sds, self.variance, self.residuals = (
            earlier.penalty_sds,
            earlier.variance,
            earlier.residuals,
        )

    def agrees_with(self, other: Estimator, estimates: tuple[Estimate, Estimate]) -> bool:
        """Whether two pilots ended in the same place, but for their stopping early."""
        n = len(self.offsets)
        weights = np.maximum(*(each.information[:, range(n), range(n)].T for each in estimates))
        squares = np.maximum(weights, 0) * (self.eta() - other.eta()) ** 2
        n_effects = sum(effects.size for effects in self.effects)
        return bool(
            np.abs(self._summary() - other._summary()).max(initial=0) < SAME_SPREAD
            and squares.max() < SAME_FIT**2
            and squares.sum() < SAME_FIT**2 + (SAME_SPREAD / 2) ** 2 * n_effects
        )

    def estimate(self, score: FloatArray, information: FloatArray, trust: tuple[FloatArray, ...]) -> Estimate:
        return Estimate(
            self.design,
            self.values,
            tuple(self.effects),
            tuple(self.covariances),
            tuple(self.penalty_sds),
            self.prior_mean,
            self.prior_precision(),
            score,
            information,
            trust,
            self.residuals,
        )

    @abstractmethod
    def weighted_response(self) -> tuple[CrossProducts, FloatArray]:
        """The cross-products under the working weights, and the working response times those weights."""

    @abstractmethod
    def update_scalars(self) -> None: ...

    @abstractmethod
    def curvature(self) -> tuple[FloatArray, FloatArray, tuple[FloatArray, ...]]:
        """The score, information and trust of the `Estimate`."""

    def has_settled(self) -> bool:
        return True

    def move(
        self, coefficients: FloatArray, effects: list[FloatArray], ridge: FloatArray, mean: FloatArray
    ) -> None:
        self.values[self.linear], self.effects = coefficients, effects

    def eta(self) -> FloatArray:
        total = self.rows.fixed @ self.values[self.linear]
        total += self.rows.effect_sum(self.rows.layout.stack(self.effects))
        return total.reshape(self.offsets.shape) + self.offsets

    def prior_precision(self) -> FloatArray:
        """Of normal priors with the same pull, though no less than a Student t with 3 degrees has."""
        offsets = self.values[self.linear] - self.prior_mean
        distance = self.is_heavy * self.peak_precision * offsets**2
        precision = self.peak_precision / (1 + distance / 4)
        for place in np.flatnonzero(distance > TAIL**2):
            ends = self.values[place] - offsets[place] * np.array([1e-3, 0])
            pull = -np.diff(self.population.priors[place].log_density(ends))[0] / (1e-3 * offsets[place] ** 2)
            if np.isfinite(pull):
                precision[place] = np.clip(pull, precision[place], self.peak_precision[place])
        return precision

    def _summary(self) -> FloatArray:
        log_sds = [np.log(covariance.diagonal()) / 2 for covariance in self.covariances]
        return np.concatenate([*log_sds, np.log(self.penalty_sds), self.values[self.linear.stop :]])

    def _solve(self) -> CrossProducts:
        cross, response = self.weighted_response()
        factors = [np.linalg.cholesky(covariance).astype(float) for covariance in self.covariances]
        fixed_score = self.rows.fixed.T @ response
        effect_scores = self.rows.layout.split(self.rows.effect_scores(response))
        while True:
            ridge, mean = self._penalty(cross.fixed_information.diagonal())
            coefficients, effects = factorise(cross, factors, ridge).solve(
                fixed_score + ridge * mean, effect_scores
            )
            if not self._pin_strays(coefficients):
                break
        self.move(coefficients, effects, ridge, mean)
        return cross

    def _penalty(self, information: FloatArray) -> tuple[FloatArray, FloatArray]:
        ridge, mean = self.prior_precision(), self.prior_mean.copy()
        for (places, _), sd in zip(self.penalised, self.penalty_sds, strict=True):
            ridge[places] = sd**-2
        for place, value in self.pinned.items():
            ridge[place], mean[place] = PINNED * information[place], value
        ridge[information + ridge == 0] = 1
        return ridge, mean

    def _pin_strays(self, coefficients: FloatArray) -> bool:
        """Hold at its bound each coefficient that went past it."""
        strays = {
            place: inside(value, prior, 0.0)
            for place, (value, prior) in enumerate(zip(coefficients, self.population.priors, strict=False))
            if is_bounded(prior) and place not in self.pinned and not prior.lower < value < prior.upper
        }
        self.pinned.update(strays)
        return bool(strays)

    def _update_spreads(self, cross: CrossProducts) -> None:
        self.variance = np.zeros(self.offsets.shape)
        for i, (block, rows) in enumerate(zip(self.model.blocks, self.design.effects, strict=True)):
            information = cross.level_information[i]
            conditional = level_covariances(information, self.covariances[i])
            for predictor in set(block.predictors):
                own = columns_of(block.predictors, predictor)
                for k in own:
                    products = np.einsum("nl,nl->n", conditional[:, k, own][rows.index], rows.matrix[:, own])
                    self.variance[predictor] += rows.matrix[:, k] * products
            self.covariances[i] = update_covariance(block, self.covariances[i], information, self.effects[i])
        for i, (places, prior) in enumerate(self.penalised):
            strength = (
                np.linalg.eigvalsh(cross.fixed_information[np.ix_(places, places)]) * self.penalty_sds[i] ** 2
            )
            spent = np.sum(strength / (1 + strength))
            total = np.sum(self.values[places] ** 2) + (len(places) - spent) * self.penalty_sds[i] ** 2
            self.penalty_sds[i] = under_prior(np.sqrt(total / len(places)), len(places), prior)
        np.maximum(self.variance, 0, out=self.variance)


def _stack_predictors(model: Model, design: RowDesign) -> MixedDesign:
    """One least-squares problem, with a copy of the rows for each predictor."""
    n = len(model.predictors)
    if n == 1:
        return MixedDesign(design.fixed[0], design.effects)
    effects = [
        Effects(
            np.tile(rows.index, n),
            np.vstack([rows.matrix * np.equal(block.predictors, predictor) for predictor in range(n)]),
            rows.n_levels,
        )
        for block, rows in zip(model.blocks, design.effects, strict=True)
    ]
    return MixedDesign(block_diag(*design.fixed), effects)


def _root_mean_squares(matrix: FloatArray) -> FloatArray:
    sizes = np.sqrt(np.einsum("nk,nk->k", matrix, matrix) / len(matrix))
    return np.where(sizes > 0, sizes, 1)
