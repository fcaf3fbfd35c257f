"""The pilot of a normal linear model, in closed form on its compressed rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.model.model import Model
from brmspy.pilot.compression import NormalRows
from brmspy.pilot.estimate import Estimator
from brmspy.pilot.population import Population
from brmspy.pilot.spreads import under_prior
from brmspy.priors.density import constrain, unconstrain
from brmspy.solver.crossproducts import CrossProducts


class NormalEstimator(Estimator):
    usual_rounds = most_rounds = 8

    def __init__(
        self, model: Model, population: Population, normal: NormalRows, values: FloatArray, scales: FloatArray
    ) -> None:
        super().__init__(model, population, normal.design, values, scales)
        self.normal, self.unit_cross = normal, self.rows.cross(None)
        (self.sigma_prior,) = population.scalar_priors
        # Sigma falls by a steady factor a round, so very reliable measurements need many. With hardly
        # more rows than coefficients, it would fall for ever.
        if normal.count > 2 * population.n_linear:
            self.most_rounds = 80

    @property
    def sigma(self) -> float:
        return float(constrain(self.values[-1], self.sigma_prior))

    def weighted_response(self) -> tuple[CrossProducts, FloatArray]:
        weight, unit = self.sigma**-2, self.unit_cross
        cross = replace(
            unit,
            fixed_information=weight * unit.fixed_information,
            mixed_information=weight * unit.mixed_information,
            level_information=[weight * blocks for blocks in unit.level_information],
            pair_information={pair: weight * blocks for pair, blocks in unit.pair_information.items()},
        )
        return cross, weight * self.normal.y

    def update_scalars(self) -> None:
        squares = np.sum((self.normal.y - self.eta()[0]) ** 2) + self.normal.leftover + self.variance.sum()
        squares += min(self.population.n_linear, self.normal.count / 2) * self.sigma**2
        sigma = under_prior(np.sqrt(squares / self.normal.count), self.normal.count, self.sigma_prior)
        self.values[-1] = unconstrain(sigma, self.sigma_prior)

    def curvature(self) -> tuple[FloatArray, FloatArray, tuple[FloatArray, ...]]:
        n_rows, weight = self.design.size, self.sigma**-2
        residual_df = max(self.normal.count - weight * self.variance.sum() - self.population.n_linear, 1)
        score = np.column_stack([weight * (self.normal.y - self.eta()[0]), np.zeros(n_rows)])
        of_sigma = 0 if self.sigma_prior.is_constant else 2 * residual_df / n_rows
        information = np.broadcast_to(np.diag([weight, of_sigma]), (n_rows, 2, 2))
        return score, information, tuple(np.ones(effects.shape) for effects in self.effects)
