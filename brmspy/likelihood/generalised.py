"""Binomial and Poisson mixed models on bare arrays, by the Laplace approximation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.crossproducts import Effects, Rows
from brmspy.likelihood.estimates import Estimates, Submodel
from brmspy.likelihood.laplace import Laplace, LaplaceDeviance
from brmspy.likelihood.quadratic import differences, positive_inverse
from brmspy.likelihood.responses import CountResponse
from brmspy.likelihood.search import Optimum
from brmspy.likelihood.starts import minimise
from brmspy.likelihood.system import factorise
from brmspy.likelihood.whitening import Structure, whiten_effects, whiten_fixed


class LaplaceProblem:
    """One data set, from which any structure of its group effects can be fitted."""

    def __init__(
        self, fixed: FloatArray, effects: Sequence[Effects], response: CountResponse, offset: FloatArray | None = None
    ) -> None:
        self.response, self.offset = response, np.zeros(len(fixed)) if offset is None else offset
        weights = response.terms(response.rough_predictor()).weights
        used = (weights > 0).astype(float)
        self.fixed, self.triangle = whiten_fixed(fixed, used, used.sum())
        whitened = [whiten_effects(factor, weights) for factor in effects]
        self.effects = [factor for factor, _ in whitened]
        self.effect_triangles = [triangle for _, triangle in whitened]

    def fit(
        self, structure: Structure | None = None, *, start: Estimates | None = None, thorough: bool = True
    ) -> LaplaceEstimates:
        """As `LinearProblem.fit`."""
        submodel = Submodel(self.effects, self.effect_triangles, structure)
        chosen = [
            Effects(self.effects[i].index, self.effects[i].matrix @ projection, self.effects[i].n_levels)
            for i, projection in submodel.projections.items()
        ]
        objective = LaplaceDeviance(Rows(self.fixed, chosen), self.response, self.offset)
        if start:
            matrix, coefficients = submodel.working_matrix(start), self.triangle @ start.coefficients
        else:
            matrix, coefficients = None, self._rough_coefficients(objective.rows)
        optimum = minimise(
            lambda point: Laplace(objective, point), objective.rows.layout, submodel.space, matrix, coefficients, thorough
        )
        return LaplaceEstimates(self, submodel, optimum)

    def _rough_coefficients(self, rows: Rows) -> FloatArray:
        """One weighted least-squares step from the rows' own estimates."""
        predictor = self.response.rough_predictor()
        terms = self.response.terms(predictor)
        working = terms.weights * (predictor - self.offset) + terms.score
        system = factorise(rows.cross(terms.weights), [2 * np.eye(width) for _, width in rows.layout.shapes])
        return system.solve(working @ self.fixed, rows.layout.split(rows.effect_scores(working)))[0]

    @cached_property
    def separating_columns(self) -> list[int]:
        """The columns of a direction in which the likelihood rises for ever, if there is one."""
        from scipy.optimize import linprog

        ends = self.response.open_ends()
        signed = (self.fixed * ends[:, None])[abs(ends) == 1]
        peaked = self.fixed[ends == 0]
        zeros = np.zeros(len(ends))
        solution = linprog(
            -signed.sum(axis=0), -signed, zeros[: len(signed)], peaked, zeros[: len(peaked)], bounds=(-1, 1)
        )
        if not solution.success or solution.fun > -1e-4:
            return []
        sizes = abs(np.linalg.solve(self.triangle, solution.x)) * np.linalg.norm(self.triangle, axis=0)
        return np.flatnonzero(sizes > 1e-6 * sizes.max()).tolist()


class LaplaceEstimates(Estimates):
    def __init__(self, problem: LaplaceProblem, submodel: Submodel, optimum: Optimum[Laplace]) -> None:
        self._state = state = optimum.state
        self._to_user = np.linalg.inv(problem.triangle)
        self.coefficients = self._to_user @ state.point.coefficients
        information = (problem.fixed.T * state.terms.weights) @ problem.fixed
        is_vague = np.linalg.eigvalsh(information).min(initial=1) < 1e-5 * len(problem.fixed)
        self.separating_columns = problem.separating_columns if is_vague else []
        """The columns whose coefficients have no finite estimate."""
        super().__init__(submodel, state.point, state.deviance, optimum.converged and not self.separating_columns)

    @cached_property
    def covariance(self) -> FloatArray:
        """From the Hessian in all the parameters, as lme4's is; with the variances held, if not at an optimum."""
        state, start = self._state, -len(self.coefficients)
        if not start:
            return self._to_user
        precision = state.information[start:, start:]
        if self.converged:
            hessian, _ = differences(state, lambda _: np.empty(0), 1e-5, central=False)
            mixed = hessian[start:, :start]
            observed = hessian[start:, start:] - mixed @ positive_inverse(hessian[:start, :start]) @ mixed.T
            precision = observed if np.linalg.eigvalsh(observed)[0] > 0 else precision
        return 2 * self._to_user @ np.linalg.solve(precision, self._to_user.T)

    def _standardised_effects(self) -> Sequence[FloatArray]:
        return self._state.cross.layout.split(self._state.effects)

    def _standardised_variances(self) -> Sequence[FloatArray]:
        return self._state.expected.inverse().levels
