"""The pilot for thresholds by group, whose scalars may be hundreds, though each row depends on a few."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from brmspy.arrays import FloatArray, IntArray
from brmspy.pilot.curvature import STEP, Point
from brmspy.pilot.estimate import Estimate, GeneralEstimator
from brmspy.pilot.thresholds import shared_inputs


class GroupedThresholdsEstimator(GeneralEstimator):
    """A row's inputs are its predictors and its own scalars, in place of all the scalars."""

    @cached_property
    def _shared(self) -> tuple[FloatArray, IntArray]:
        population = self.population
        return shared_inputs(population.thresholds.values(), len(population.scalar_priors), self.model)

    def row_derivatives(self, point: Point, predictors: IntArray) -> tuple[FloatArray, FloatArray]:
        directions = self._shared[0]
        axes = block_diag(np.eye(self.likelihood.n_predictors)[predictors], directions)
        return self.likelihood.along(point, axes, STEP * (axes * self._units()).max(axis=1))

    def total_derivatives(self, point: Point, predictors: IntArray) -> tuple[FloatArray, FloatArray]:
        (directions, scalars), n = self._shared, len(predictors)
        score, information = self.row_derivatives(point, predictors)
        places, size = (
            np.hstack([np.tile(np.arange(n), (len(score), 1)), n + scalars]),
            n + directions.shape[1],
        )
        pairs = places[:, :, None] * size + places[:, None, :]
        total = np.bincount(pairs.ravel(), information.ravel(), size**2).reshape(size, size)
        return np.bincount(places.ravel(), score.ravel(), size).astype(float), total.astype(float)

    def estimate(
        self, score: FloatArray, information: FloatArray, level_weights: tuple[FloatArray, ...]
    ) -> Estimate:
        n = self.likelihood.n_predictors + len(self._shared[0])  # With no data, the zeros come for all.
        found = super().estimate(score[:, :n], information[:, :n, :n], level_weights)
        return replace(found, own_scalars=self._shared[1])
