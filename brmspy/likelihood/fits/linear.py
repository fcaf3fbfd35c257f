"""Linear mixed models on bare arrays, by ML or REML."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, partial

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.likelihood.fits.estimates import Estimates
from brmspy.likelihood.fits.profiled import Profiled, ProfiledDeviance
from brmspy.likelihood.fits.satterthwaite import Satterthwaite
from brmspy.likelihood.fits.submodel import Submodel
from brmspy.likelihood.fits.whitening import Columns, Structure
from brmspy.likelihood.search.descent import Optimum
from brmspy.likelihood.search.quadratic import differences
from brmspy.likelihood.search.starts import minimise
from brmspy.solver.crossproducts import CrossProducts, EffectLayout, Effects, MixedDesign
from brmspy.solver.dense import multiply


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
        self.columns = Columns(fixed, effects, weights, weights)
        self.rows = MixedDesign(self.columns.fixed, self.columns.effects)
        self.cross = self.rows.cross(weights)
        self._set_response(y)

    def with_response(self, y: FloatArray) -> LinearProblem:
        """The same design and cross-products with another response, as a simulation needs."""
        problem = copy(self)
        problem._set_response(y)
        return problem

    def _set_response(self, y: FloatArray) -> None:
        """Work with least-squares residuals, so that a large mean costs no precision."""
        self.least_squares = (self.weights * y) @ self.rows.fixed / self.columns.total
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
        submodel = Submodel(self.columns.effect_triangles, structure)
        objective = self._objective(submodel, reml)
        matrix = submodel.working_matrix(start.relative_factors) if start else None
        optimum = minimise(
            partial(Profiled, objective),
            objective.cross.layout,
            submodel.space,
            matrix,
            np.empty(0),
            thorough,
        )
        return LinearEstimates(self, submodel, optimum)

    def _objective(self, submodel: Submodel, reml: bool) -> ProfiledDeviance:
        maps = submodel.projections
        cross = self.cross.project(maps)
        scores = cross.layout.stack([multiply(maps[i].T, self.effect_scores[i]) for i in maps], (1,))
        squares_at = partial(self._squares_at, maps, cross.layout)
        freedom = self.n_rows - reml * len(self.columns.triangle)
        constant = self.constant + reml * 2 * float(np.log(abs(self.columns.triangle.diagonal())).sum())
        return ProfiledDeviance(
            cross, self.fixed_score, scores, self.squares, squares_at, freedom, reml, constant
        )

    def _squares_at(
        self,
        maps: Mapping[int, FloatArray],
        layout: EffectLayout,
        coefficients: FloatArray,
        effects: FloatArray,
    ) -> float:
        stacked = np.zeros(self.rows.layout.size)
        for factor, values in zip(maps, layout.split(effects), strict=True):
            self.rows.layout.split(stacked)[factor][...] = values @ maps[factor].T
        return float(
            self.weights @ (self.y - self.rows.fixed @ coefficients - self.rows.effect_sum(stacked)) ** 2
        )


class LinearEstimates(Estimates):
    has_sigma = True

    def __init__(self, problem: LinearProblem, submodel: Submodel, optimum: Optimum[Profiled]) -> None:
        super().__init__(problem.columns, submodel, optimum.state, optimum.converged)
        self._state, self._weights, self.reml = optimum.state, problem.weights, optimum.state.objective.reml
        self.coefficients = problem.columns.to_user @ (problem.least_squares + self._state.coefficients[:, 0])
        self._residual_freedom = self._state.objective.freedom

    @cached_property
    def satterthwaite(self) -> Satterthwaite:
        covariance, count = self._state.covariance, len(self._shifts)
        shifts = self._shifts[:, self._shifts.shape[1] - covariance.size :].reshape(count, *covariance.shape)
        return Satterthwaite(self.coefficients, self._columns.to_user, covariance, shifts)

    def _measure(self, state: Profiled) -> FloatArray:
        return np.append(super()._measure(state), state.covariance)

    def _design(self) -> tuple[CrossProducts, float]:
        return self._state.objective.cross, self._residual_freedom + self.reml * len(self.coefficients)

    def _differences(self) -> tuple[FloatArray, FloatArray]:
        return differences(self._state, self._measure, central=True)

    @property
    def _working_covariance(self) -> FloatArray:
        return self._state.covariance

    @property
    def _working_weights(self) -> FloatArray:
        return self._weights

    def _standardised_effects(self) -> Sequence[FloatArray]:
        return self._state.system.layout.split(self._state.effects[:, 0])

    def _standardised_variances(self) -> Sequence[FloatArray]:
        return self._state.system.effects.inverse().levels
