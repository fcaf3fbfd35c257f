"""What a likelihood fit finds, on bare arrays and in the units of the user's columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from brmspy.arrays import BoolArray, FloatArray
from brmspy.likelihood.covariance import Evaluation
from brmspy.likelihood.optimiser import flat_directions, inverse_root
from brmspy.likelihood.submodels import Identification, OrthonormalDesign, Submodel, identify
from brmspy.solver.crossproducts import CrossProducts, Effects, MixedDesign
from brmspy.solver.dense import flatten, sandwich
from brmspy.solver.system import Elimination, row_variances


class Solution(NamedTuple):
    """Where a search ended, in the user's columns. All else follows from it and the data."""

    relative_factors: Sequence[FloatArray]
    coefficients: FloatArray
    converged: bool


class Estimates(ABC):
    """Group-level results cover every factor and column of the problem; those left out are zero."""

    coefficients: FloatArray
    has_sigma: bool = False
    reml: bool = False
    _residual_freedom: float = np.inf
    separating_columns: Sequence[int] = ()
    """The columns whose coefficients have no finite estimate."""

    def __init__(
        self, columns: OrthonormalDesign, submodel: Submodel, state: Evaluation, converged: bool
    ) -> None:
        self._columns, self._submodel, self.structure = columns, submodel, submodel.structure
        self.deviance = state.deviance
        """Minus twice the log-likelihood, or the REML criterion."""
        self.sigma = state.variance**0.5
        """The residual SD, or one where the family has none."""
        self.converged, self._evaluation = converged, state
        self.is_singular = int(np.count_nonzero(state.point.sds)) < submodel.n_columns
        self.relative_factors = submodel.user_factors(state.point)
        """For each factor, a root of its covariance matrix in units of `sigma`."""

    @property
    @abstractmethod
    def _working_covariance(self) -> FloatArray: ...

    @property
    @abstractmethod
    def working_weights(self) -> FloatArray: ...

    @abstractmethod
    def _design(self) -> tuple[CrossProducts, float | None]:
        """The working columns' cross-products, and the count of rows if they have a residual."""

    @abstractmethod
    def _differences(self) -> tuple[FloatArray, FloatArray]:
        """The deviance's Hessian, and the derivatives of `_measure`."""

    @abstractmethod
    def _standardised_effects(self) -> Sequence[FloatArray]: ...

    @abstractmethod
    def _standardised_variances(self) -> Sequence[FloatArray]: ...

    @cached_property
    def covariance(self) -> FloatArray:
        """That of the coefficients."""
        return self._columns.to_user @ self._working_covariance @ self._columns.to_user.T

    @cached_property
    def working_root(self) -> FloatArray:
        """A root of the covariance of the coefficients of orthonormal columns, which is well conditioned."""
        return np.asarray(np.linalg.cholesky(self._working_covariance))

    @property
    def coefficient_axes(self) -> FloatArray:
        """Rows that are independent one-SE shifts of the coefficients."""
        return (self._columns.to_user @ self.working_root).T

    @property
    def variance_axes(self) -> list[FloatArray]:
        """As `covariance_shifts`, but those that go with `coefficient_axes` first, then independent ones."""
        shifts, loadings = np.nan_to_num(self._shifts), self._coefficient_loadings()
        return self._as_matrices(np.hstack([loadings, null_space(loadings.T)]).T @ shifts)

    def _coefficient_loadings(self) -> FloatArray:
        """The correlations of `_shifts` with `coefficient_axes`. A linear model has none."""
        return np.zeros((len(self._shifts), len(self.coefficients)))

    @property
    def solution(self) -> Solution:
        return Solution(self.relative_factors, self.coefficients, bool(self.converged))

    @property
    def loglik(self) -> float:
        return -self.deviance / 2

    @property
    def n_parameters(self) -> int:
        return len(self.coefficients) + self._submodel.n_parameters + self.has_sigma

    @cached_property
    def identification(self) -> Identification:
        cross, n_rows = self._design()
        return identify(cross, self._submodel, self._columns.to_user, n_rows)

    @property
    def untestable(self) -> BoolArray:
        """The coefficients whose errors rest on a variance that the design cannot identify."""
        return self.identification.affects_each(np.eye(len(self.coefficients)))

    @property
    def standard_errors(self) -> FloatArray:
        return np.where(self.untestable, np.nan, np.sqrt(self.covariance.diagonal()))

    @property
    def group_covariances(self) -> list[FloatArray]:
        return [self.sigma**2 * factor @ factor.T for factor in self.relative_factors]

    @cached_property
    def effects(self) -> list[FloatArray]:
        """The conditional modes, levels x columns for each factor."""
        effects = self._zeros()
        for factor, values in zip(self._submodel.active, self._standardised_effects(), strict=True):
            effects[factor] = values @ self.relative_factors[factor].T
        return effects

    @cached_property
    def effect_sds(self) -> list[FloatArray]:
        """The effects' SDs given the data, with every parameter at its estimate."""
        sds = self._zeros()
        for factor, blocks in zip(self._submodel.active, self._standardised_variances(), strict=True):
            root = self.sigma * self.relative_factors[factor].T
            sds[factor] = np.sqrt(sandwich(root, blocks, root).diagonal(axis1=1, axis2=2))
            sds[factor][:, self.identification.unknown[factor].diagonal()] = np.nan
        return sds

    @cached_property
    def covariance_shifts(self) -> list[FloatArray]:
        """For each factor, then the residual, a stack of independent one-SE shifts of its covariance.

        The squared Wald error of any function of a matrix is the sum of its squared changes.
        """
        matrices = self._as_matrices(self._shifts)
        return [
            np.where(unknown, np.nan, each) for unknown, each in zip(self.unidentified, matrices, strict=True)
        ]

    @cached_property
    def unidentified(self) -> list[BoolArray]:
        """In each of those matrices, the entries of which other values fit just as well."""
        if not self.converged:
            return self.identification.unknown
        hessian, jacobian = self._curvature
        sds = [np.sqrt(matrix.diagonal()) for matrix in self.group_covariances] + [np.array([self.sigma])]
        changes = self._as_matrices(flat_directions(hessian) @ jacobian)
        return [
            by_design | ((abs(change) > 0.01 * np.outer(own, own)).any(axis=0) & (np.outer(own, own) > 0))
            for by_design, change, own in zip(self.identification.unknown, changes, sds, strict=True)
        ]

    def predictor_errors(self, fixed: FloatArray, effects: Sequence[Effects]) -> FloatArray:
        """The error of each new row's linear predictor, with the variances at their estimates.

        A level past those that were fitted is a new one, whose effects are unknown.
        """
        columns, active = self._columns, self._submodel.active
        slopes, within = fixed @ columns.to_user, np.zeros(len(fixed))
        if any(effects[factor].matrix.any() for factor in active):
            both = [
                joined_effects(columns.user_effects[i], effects[i], self.relative_factors[i]) for i in active
            ]
            within, slopes = given_effects(
                MixedDesign(np.vstack([columns.fixed, slopes]), both), self.working_weights
            )
        return np.sqrt(
            self.sigma**2 * within + np.einsum("np,np->n", slopes @ self._working_covariance, slopes)
        )

    def _measure(self, state: Any) -> FloatArray:
        """The entries of each covariance matrix, the residual variance, then whatever a subclass adds."""
        matrices = [factor @ factor.T for factor in self._submodel.user_factors(state.point)]
        return state.variance * flatten([*matrices, np.ones(1)])

    @cached_property
    def _curvature(self) -> tuple[FloatArray, FloatArray]:
        return self._differences()

    @cached_property
    def _shifts(self) -> FloatArray:
        """Rows that are independent one-SE shifts of `_measure`. NaN away from an optimum."""
        values = self._measure(self._evaluation)
        if not self.converged:
            return np.full((1, len(values)), np.nan)
        hessian, jacobian = self._curvature
        # Along the profile, the residual variance is independent of the other variances, and scales them all.
        return 2**0.5 * np.vstack([inverse_root(hessian) @ jacobian, values / self._residual_freedom**0.5])

    def _as_matrices(self, rows: FloatArray) -> list[FloatArray]:
        """Rows of `_measure`, as a stack of matrices for each factor, then for the residual."""
        widths = [*map(len, self.relative_factors), 1]
        parts = np.split(rows, np.cumsum(np.square(widths)), axis=1)
        return [part.reshape(len(rows), width, width) for part, width in zip(parts, widths, strict=False)]

    def _zeros(self) -> list[FloatArray]:
        return [np.zeros((factor.n_levels, factor.matrix.shape[1])) for factor in self._columns.user_effects]


def joined_effects(old: Effects, new: Effects, root: FloatArray) -> Effects:
    """The old rows, then the new, in the columns of the standardised effects."""
    matrix = np.vstack([old.matrix, new.matrix]) @ root
    return Effects(np.append(old.index, new.index), matrix, max(old.n_levels, new.n_levels))


def given_effects(rows: MixedDesign, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """For the rows past those with weights: their effects' variance, and their slopes in the coefficients.

    Adding them with no weight makes the selected inverse cover their combinations of levels.
    """
    cross = rows.cross(np.pad(weights, (0, len(rows.fixed) - len(weights))))
    identities = [np.eye(width) for _, width in rows.layout.shapes]
    system = Elimination(cross, identities)
    slopes = rows.fixed.copy()
    for column, absorbed in zip(slopes.T, system.solve(cross.mixed_information).T, strict=True):
        column -= rows.effect_sum(absorbed)
    return row_variances(rows, identities, system.inverse())[len(weights) :], slopes[len(weights) :]
