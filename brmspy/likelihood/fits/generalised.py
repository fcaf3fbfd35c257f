"""Binomial and Poisson mixed models on bare arrays, by the Laplace approximation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.fits.estimates import Estimates
from brmspy.likelihood.fits.laplace import Laplace, LaplaceDeviance
from brmspy.likelihood.fits.responses import CountResponse
from brmspy.likelihood.fits.submodel import Submodel
from brmspy.likelihood.fits.whitening import Columns, Structure
from brmspy.likelihood.search.descent import Optimum
from brmspy.likelihood.search.quadratic import differences, inverse_root
from brmspy.likelihood.search.starts import minimise
from brmspy.solver.crossproducts import CrossProducts, Effects, MixedDesign
from brmspy.solver.system import factorise


class LaplaceProblem:
    """One data set, from which any structure of its group effects can be fitted."""

    def __init__(
        self,
        fixed: FloatArray,
        effects: Sequence[Effects],
        response: CountResponse,
        offset: FloatArray | None = None,
    ) -> None:
        self.response, self.offset = response, np.zeros(len(fixed)) if offset is None else offset
        weights = response.terms(response.rough_predictor()).weights
        self.columns = Columns(fixed, effects, (weights > 0).astype(float), weights)

    def fit(
        self, structure: Structure | None = None, *, start: Estimates | None = None, thorough: bool = True
    ) -> LaplaceEstimates:
        """As `LinearProblem.fit`."""
        submodel = Submodel(self.columns.effect_triangles, structure)
        chosen = submodel.working_effects(self.columns.effects)
        objective = LaplaceDeviance(MixedDesign(self.columns.fixed, chosen), self.response, self.offset)
        if start:
            matrix, coefficients = (
                submodel.working_matrix(start.relative_factors),
                self.columns.triangle @ start.coefficients,
            )
        else:
            matrix, coefficients = None, self._rough_coefficients(objective.rows)
        optimum = minimise(
            partial(Laplace, objective), objective.rows.layout, submodel.space, matrix, coefficients, thorough
        )
        return LaplaceEstimates(self, submodel, optimum)

    def _rough_coefficients(self, rows: MixedDesign) -> FloatArray:
        """One weighted least-squares step from the rows' own estimates."""
        predictor = self.response.rough_predictor()
        terms = self.response.terms(predictor)
        working = terms.weights * (predictor - self.offset) + terms.score
        system = factorise(rows.cross(terms.weights), [2 * np.eye(width) for _, width in rows.layout.shapes])
        return system.solve(working @ self.columns.fixed, rows.layout.split(rows.effect_scores(working)))[0]

    @cached_property
    def separating_columns(self) -> list[int]:
        """The columns of a direction in which the likelihood rises for ever, if there is one."""
        from scipy.optimize import linprog

        ends = self.response.open_ends()
        signed = (self.columns.fixed * ends[:, None])[abs(ends) == 1]
        peaked = self.columns.fixed[ends == 0]
        zeros = np.zeros(len(ends))
        solution = linprog(
            -signed.sum(axis=0), -signed, zeros[: len(signed)], peaked, zeros[: len(peaked)], bounds=(-1, 1)
        )
        if not solution.success or solution.fun > -1e-4:
            return []
        sizes = abs(np.linalg.solve(self.columns.triangle, solution.x)) * np.linalg.norm(
            self.columns.triangle, axis=0
        )
        return np.flatnonzero(sizes > 1e-6 * sizes.max()).tolist()


class LaplaceEstimates(Estimates):
    def __init__(self, problem: LaplaceProblem, submodel: Submodel, optimum: Optimum[Laplace]) -> None:
        self._state, fixed = optimum.state, problem.columns.fixed
        information = (fixed.T * self._state.terms.weights) @ fixed
        if np.linalg.eigvalsh(information).min(initial=np.inf) < 1e-2 + 1e-6 * len(fixed):
            self.separating_columns = problem.separating_columns
        super().__init__(
            problem.columns, submodel, self._state, optimum.converged and not self.separating_columns
        )
        self.coefficients = problem.columns.to_user @ self._state.point.coefficients

    def _design(self) -> tuple[CrossProducts, float | None]:
        """A two-valued row hides its latent residual's scale, so that residual is as good as free."""
        objective = self._state.objective
        counted = np.isfinite(objective.response.open_ends()).astype(float)
        return objective.rows.cross(counted), counted.sum() if objective.response.is_binary else None

    def _differences(self) -> tuple[FloatArray, FloatArray]:
        return differences(self._state, self._measure, central=False)

    @cached_property
    def _working_covariance(self) -> FloatArray:
        """From the Hessian in all the parameters, or away from an optimum with the variances held."""
        start = -len(self.coefficients)
        if not start:
            return np.empty((0, 0))
        precision = self._state.information[start:, start:]
        if self.converged:
            hessian = self._curvature[0]
            shared = inverse_root(hessian[:start, :start]) @ hessian[:start, start:]
            observed = hessian[start:, start:] - shared.T @ shared
            precision = observed if np.linalg.eigvalsh(observed)[0] > 0 else precision
        return 2 * np.linalg.inv(precision)

    @property
    def _working_weights(self) -> FloatArray:
        return self._state.terms.weights

    def _standardised_effects(self) -> Sequence[FloatArray]:
        return self._state.cross.layout.split(self._state.effects)

    def _standardised_variances(self) -> Sequence[FloatArray]:
        return self._state.expected.inverse().levels
