"""Linear mixed models on bare arrays, by ML or REML."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.likelihood.crossproducts import Effects, Rows
from brmspy.likelihood.dense import multiply
from brmspy.likelihood.estimates import Estimates, Submodel
from brmspy.likelihood.profiled import Profiled, ProfiledDeviance
from brmspy.likelihood.quadratic import differences, positive_inverse
from brmspy.likelihood.satterthwaite import Satterthwaite
from brmspy.likelihood.search import Optimum
from brmspy.likelihood.starts import minimise
from brmspy.likelihood.whitening import Structure, whiten_effects, whiten_fixed


class LinearProblem:
    """The cross-products of one data set, from which any structure of its group effects can be fitted.

    A row of weight `w` counts as `w` rows; a row of precision `p` has residual variance `sigma^2 / p`.
    `log_jacobian` is added to the log-likelihood, for a `y` that is a transform of the response.
    """

    def __init__(
        self,
        fixed: FloatArray,
        effects: Sequence[Effects],
        y: FloatArray,
        weights: FloatArray | None = None,
        precisions: FloatArray | None = None,
        log_jacobian: float = 0.0,
    ) -> None:
        self.n_rows = len(y) if weights is None else float(weights.sum())
        if self.n_rows <= fixed.shape[1]:
            raise BrmspyError(
                f"{self.n_rows:g} rows cannot estimate {fixed.shape[1]} coefficients and a residual SD. "
                "Remove terms, or use brm with proper priors."
            )
        self.constant = -2 * log_jacobian
        if precisions is not None:
            self.constant -= float(np.sum(np.log(precisions) * (1 if weights is None else weights)))
            weights = precisions * (1 if weights is None else weights)
        self.weights = np.ones(len(y)) if weights is None else weights
        self.total_weight = float(self.weights.sum())
        columns, self.triangle = whiten_fixed(fixed, weights, self.total_weight)
        whitened = [whiten_effects(factor, weights) for factor in effects]
        self.effect_triangles = [triangle for _, triangle in whitened]
        self.rows = Rows(columns, [factor for factor, _ in whitened])
        self.cross = self.rows.cross(weights)
        self._set_response(y)

    def _set_response(self, y: FloatArray) -> None:
        """Work with least-squares residuals, so that a large mean costs no precision."""
        self.least_squares = (self.weights * y) @ self.rows.fixed / self.total_weight
        self.y = y - self.rows.fixed @ self.least_squares
        weighted = self.weights * self.y
        self.squares = float(weighted @ self.y)
        if not self.squares > 1e-27 * (self.weights @ y**2):
            raise BrmspyError(
                "The population-level terms fit the response exactly, so no variance is left to estimate. "
                "Check that the response varies and is not among the predictors."
            )
        self.fixed_score = (weighted @ self.rows.fixed)[:, None]
        self.effect_scores = self.rows.layout.split(self.rows.effect_scores(weighted[:, None]))

    def fit(
        self,
        structure: Structure | None = None,
        *,
        reml: bool = False,
        start: Estimates | None = None,
        thorough: bool = True,
    ) -> LinearEstimates:
        """Fit one structure; by default, every column of every factor with all correlations.

        `start` is any fit of the same factors and columns. `thorough` tries further starts where the
        likelihood may have several peaks.
        """
        submodel = Submodel(self.rows.effects, self.effect_triangles, structure)
        objective = self._objective(submodel, reml)
        matrix = submodel.working_matrix(start) if start else None
        optimum = minimise(
            lambda point: Profiled(objective, point), objective.cross.layout, submodel.space, matrix, np.empty(0), thorough
        )
        return LinearEstimates(self, submodel, optimum)

    def _objective(self, submodel: Submodel, reml: bool) -> ProfiledDeviance:
        maps = submodel.projections
        cross = self.cross.project(maps)
        scores = cross.layout.stack([multiply(maps[i].T, self.effect_scores[i]) for i in maps], (1,))

        def squares_at(coefficients: FloatArray, effects: FloatArray) -> float:
            stacked = np.zeros(self.rows.layout.size)
            for factor, values in zip(maps, cross.layout.split(effects), strict=True):
                self.rows.layout.split(stacked)[factor][...] = values @ maps[factor].T
            return float(self.weights @ (self.y - self.rows.fixed @ coefficients - self.rows.effect_sum(stacked)) ** 2)

        freedom = self.n_rows - reml * len(self.triangle)
        constant = self.constant + reml * 2 * float(np.log(abs(self.triangle.diagonal())).sum())
        return ProfiledDeviance(cross, self.fixed_score, scores, self.squares, squares_at, freedom, reml, constant)


class LinearEstimates(Estimates):
    has_sigma = True

    def __init__(self, problem: LinearProblem, submodel: Submodel, optimum: Optimum[Profiled]) -> None:
        self._state = state = optimum.state
        super().__init__(submodel, state.point, state.deviance, optimum.converged)
        self._to_user = np.linalg.inv(problem.triangle)
        self.coefficients = self._to_user @ (problem.least_squares + state.coefficients[:, 0])
        self.sigma, self.reml = state.variance**0.5, state.objective.reml

    @cached_property
    def covariance(self) -> FloatArray:
        return self._to_user @ self._state.covariance @ self._to_user.T

    @cached_property
    def satterthwaite(self) -> Satterthwaite:
        state = self._state
        hessian, jacobian = differences(state, lambda moved: moved.covariance, 1e-4, central=True)
        slopes = jacobian.reshape(len(hessian), *state.covariance.shape)
        spread = 2 * positive_inverse(hessian)
        return Satterthwaite(self.coefficients, self._to_user, state.covariance, slopes, spread, state.objective.freedom)

    def _standardised_effects(self) -> Sequence[FloatArray]:
        return self._state.system.layout.split(self._state.effects[:, 0])

    def _standardised_variances(self) -> Sequence[FloatArray]:
        return self._state.system.effects.inverse().levels
