"""Linear mixed models by ML or REML: the profiled deviance, and Satterthwaite's degrees of freedom."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.docstrings import documented
from brmspy.errors import BrmspyError
from brmspy.likelihood.covariance import Covariance, Gradient, average_information, trace_terms
from brmspy.likelihood.estimates import Estimates, Solution
from brmspy.likelihood.optimiser import Optimum, differences, minimise
from brmspy.likelihood.submodels import OrthonormalDesign, Structure, Submodel
from brmspy.solver.crossproducts import CrossProducts, EffectLayout, Effects, MixedDesign
from brmspy.solver.dense import multiply, summed_products, times
from brmspy.solver.system import Direct


@dataclass(frozen=True, eq=False)
class ProfiledDeviance:
    cross: CrossProducts
    fixed_score: FloatArray
    effect_scores: FloatArray
    squares: float
    """y'Wy."""
    squares_at: Callable[[FloatArray, FloatArray], float]
    """The residual sum of squares from the rows, for when the cross-products have lost it to rounding."""
    freedom: float
    """The rows, less the coefficients under REML."""
    reml: bool
    constant: float


class Profiled:
    def __init__(self, objective: ProfiledDeviance, point: Covariance) -> None:
        self.objective, self.point = objective, point
        self.system = system = Direct(objective.cross, point.factors)
        scores = system.layout.transform(system.transposed, objective.effect_scores)
        self.coefficients, self.effects = system.solve_standardised(objective.fixed_score, scores)
        squares = (
            objective.squares
            - np.vdot(objective.fixed_score, self.coefficients)
            - np.vdot(scores, self.effects)
        )
        if squares < 1e-4 * objective.squares:
            effects = system.layout.transform(point.factors, self.effects)
            squares = (
                objective.squares_at(self.coefficients[:, 0], effects[:, 0]) + np.square(self.effects).sum()
            )
        self.variance = float(squares) / objective.freedom
        determinants = system.effects.log_determinant + (
            system.fixed.log_determinant if objective.reml else 0
        )
        self.deviance = (
            objective.constant
            + determinants
            + objective.freedom * (1 + math.log(2 * math.pi * self.variance))
        )

    def at(self, point: Covariance) -> Profiled:
        return Profiled(self.objective, point)

    @cached_property
    def covariance(self) -> FloatArray:
        return self.variance * self.system.fixed.inverse()

    @cached_property
    def _scores(self) -> list[FloatArray]:
        """Z'Py along the axes."""
        parts = zip(self.system.layout.split(self.effects[:, 0]), self.point.space.factors, strict=True)
        return [effects / self.point.solver_sds[part] for effects, part in parts]

    @cached_property
    def _score_products(self) -> FloatArray:
        return self.point.space.join([score.T @ score for score in self._scores]) / self.variance

    @cached_property
    def gradient(self) -> Gradient:
        cross, point, system = self.objective.cross, self.point, self.system
        traces = trace_terms(cross, point, system.effects.inverse())
        gradient = traces - self._score_products
        if self.objective.reml and len(self.coefficients):
            inverse = system.fixed.inverse()
            blocks = [
                summed_products(times(part, inverse).mT, part.mT)
                for part in cross.layout.split(system.absorbed)
            ]
            gradient -= point.space.join(blocks) / point.solver_sds / point.solver_sds[:, None]
        return Gradient.of(cross, gradient, point.coefficients, traces)

    def given_variance(self, variance: float) -> tuple[float, FloatArray, float]:
        """The deviance where the residual variance is not at its best; its G; and its slope in log sigma."""
        ratio, freedom = self.variance / variance, self.objective.freedom
        gradient = self.gradient.covariance + (1 - ratio) * self._score_products
        return self.deviance + freedom * (ratio - 1 - math.log(ratio)), gradient, 2 * freedom * (1 - ratio)

    @cached_property
    def information(self) -> FloatArray:
        information, _ = average_information(self.objective.cross, self.system, self.point, self._scores)
        with_variance = 2 * self._score_products[self.point.space.rows, self.point.space.columns]
        return information / self.variance - with_variance[:, None] * with_variance / self.objective.freedom


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    coefficients: FloatArray
    to_user: FloatArray
    """Takes the working coefficients, whose covariance is well conditioned, to the user's."""
    covariance: FloatArray
    shifts: FloatArray
    """Independent one-SE shifts of `covariance`, from the uncertainty of the variances."""

    def freedom(self, contrasts: FloatArray) -> FloatArray:
        """The degrees of freedom of each row's t test."""
        return self._freedom(contrasts @ self.to_user)

    def f_test(self, contrasts: FloatArray) -> tuple[float, float]:
        """F and its denominator's degrees of freedom, for linearly independent rows that are all zero.

        The test is split into independent t tests along the principal axes of the rows' covariance, and the
        degrees of freedom are those of the F distribution with the same mean (Fai and Cornelius, 1996).
        """
        working = contrasts @ self.to_user
        axes, sds, _ = np.linalg.svd(working @ np.linalg.cholesky(self.covariance), full_matrices=False)
        statistic = float(np.mean((axes.T @ contrasts @ self.coefficients / sds) ** 2))
        freedoms = self._freedom(axes.T @ working)
        if freedoms.min() <= 2:  # The mean does not exist.
            return statistic, float(min(freedoms.mean(), 2))
        return statistic, float(2 + 1 / np.mean(1 / (freedoms - 2)))

    def _freedom(self, working: FloatArray) -> FloatArray:
        variances = np.sum(working @ self.covariance * working, axis=1)
        return 2 / np.square(np.sum(working @ self.shifts * working, axis=2) / variances).sum(axis=0)


class LinearProblem:
    """The cross-products of one data set, from which any structure of its group effects can be fitted.

    Args:
        fixed: Rows x the population-level columns, with any intercept.
        effects: An `Effects` for each grouping factor.
        y: The response.
        weights: A row of weight `w` counts as `w` rows.
        precisions: A row of precision `p` has residual variance `sigma^2 / p`.
        log_jacobian: Added to the log-likelihood, for a `y` that is a transform of the response.

    Examples:
        >>> LinearProblem(columns, [by_subject], sleep["Reaction"].to_numpy()).fit().coefficients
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
        self.columns = OrthonormalDesign(fixed, effects, weights, weights)
        self.rows = MixedDesign(self.columns.fixed, self.columns.effects)
        self.cross = self.rows.cross(weights)
        self._set_response(y)

    def with_response(self, y: FloatArray) -> LinearProblem:
        """Change the response and keep the design's cross-products, as a simulation needs.

        Args:
            y: The new response.

        Returns:
            A new problem. The old one is unchanged.

        Examples:
            >>> problem.with_response(np.log(sleep["Reaction"].to_numpy())).fit().coefficients
        """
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

    @documented()
    def fit(
        self,
        structure: Structure | None = None,
        *,
        reml: bool = False,
        start: Estimates | None = None,
        thorough: bool = True,
    ) -> LinearEstimates:
        """Fit one structure of the group effects.

        Args:
            reml: Use REML in place of maximum likelihood.

        Returns:
            Estimates, with `.coefficients`, their `.covariance`, `.sigma`, `.deviance` and `.converged`.

        Examples:
            >>> full = problem.fit()
            >>> problem.fit([[[0], [1]]], start=full).deviance - full.deviance  # without the correlation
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

    def _restored(self, structure: Structure, solution: Solution, reml: bool) -> LinearEstimates:
        submodel = Submodel(self.columns.effect_triangles, structure)
        point = submodel.working_point(solution.relative_factors, np.empty(0))
        state = Profiled(self._objective(submodel, reml), point)
        return LinearEstimates(self, submodel, Optimum(state, solution.converged))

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
    def working_weights(self) -> FloatArray:
        return self._weights

    def _standardised_effects(self) -> Sequence[FloatArray]:
        return self._state.system.layout.split(self._state.effects[:, 0])

    def _standardised_variances(self) -> Sequence[FloatArray]:
        return self._state.system.effects.inverse().levels
