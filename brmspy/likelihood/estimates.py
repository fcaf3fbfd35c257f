"""What a likelihood fit finds, on bare arrays and in the units of the user's columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.likelihood.crossproducts import Effects, Rows
from brmspy.likelihood.dense import flatten, sandwich
from brmspy.likelihood.derivatives import Evaluation
from brmspy.likelihood.elimination import Elimination, row_variances
from brmspy.likelihood.submodel import Submodel
from brmspy.likelihood.whitening import Columns


class Estimates(ABC):
    """Group-level results cover every factor and column of the problem; those left out are zero."""

    coefficients: FloatArray
    has_sigma: bool = False
    reml: bool = False
    separating_columns: Sequence[int] = ()
    """The columns whose coefficients have no finite estimate."""

    def __init__(self, columns: Columns, submodel: Submodel, state: Evaluation, converged: bool) -> None:
        self._columns, self._submodel, self.structure = columns, submodel, submodel.structure
        self.deviance = state.deviance
        """Minus twice the log-likelihood, or the REML criterion."""
        self.sigma = state.variance**0.5
        """The residual SD, or one where the family has none."""
        self.converged = converged
        self.is_singular = int(np.count_nonzero(state.point.sds)) < submodel.n_columns
        self.relative_factors = submodel.user_factors(state.point)
        """For each factor, a root of its covariance matrix in units of `sigma`."""

    @property
    @abstractmethod
    def _working_covariance(self) -> FloatArray: ...

    @property
    @abstractmethod
    def _working_weights(self) -> FloatArray: ...

    @property
    @abstractmethod
    def _variance_shifts(self) -> FloatArray:
        """Rows that are independent one-SE shifts of the values of `_variances_at`."""

    @abstractmethod
    def _standardised_effects(self) -> Sequence[FloatArray]: ...

    @abstractmethod
    def _standardised_variances(self) -> Sequence[FloatArray]: ...

    @cached_property
    def covariance(self) -> FloatArray:
        """That of the coefficients."""
        return self._columns.to_user @ self._working_covariance @ self._columns.to_user.T

    @property
    def loglik(self) -> float:
        return -self.deviance / 2

    @property
    def n_parameters(self) -> int:
        return len(self.coefficients) + self._submodel.n_parameters + self.has_sigma

    @property
    def standard_errors(self) -> FloatArray:
        return np.sqrt(self.covariance.diagonal())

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
        return sds

    @cached_property
    def covariance_shifts(self) -> list[FloatArray]:
        """For each factor, then for the residual, a stack of independent one-SE shifts of its covariance matrix.

        The squared Wald error of any function of a matrix is the sum of its squared changes.
        """
        shifts, widths = self._variance_shifts, [*map(len, self.relative_factors), 1]
        parts = np.split(shifts, np.cumsum(np.square(widths))[:-1], axis=1)
        return [part.reshape(len(shifts), width, width) for part, width in zip(parts, widths, strict=True)]

    def predictor_errors(self, fixed: FloatArray, effects: Sequence[Effects]) -> FloatArray:
        """The error of each new row's linear predictor, with the variances at their estimates.

        A level past those that were fitted is a new one, whose effects are unknown.
        """
        columns, active = self._columns, self._submodel.active
        slopes, within = fixed @ columns.to_user, np.zeros(len(fixed))
        if any(effects[factor].matrix.any() for factor in active):
            joined = [_joined(columns.user_effects[i], effects[i], self.relative_factors[i]) for i in active]
            within, slopes = _given_effects(
                Rows(np.vstack([columns.fixed, slopes]), joined), self._working_weights
            )
        return np.sqrt(
            self.sigma**2 * within + np.einsum("np,np->n", slopes @ self._working_covariance, slopes)
        )

    def _variances_at(self, state: Evaluation) -> FloatArray:
        matrices = [factor @ factor.T for factor in self._submodel.user_factors(state.point)]
        return state.variance * flatten([*matrices, np.ones(1)])

    def _zeros(self) -> list[FloatArray]:
        return [np.zeros((factor.n_levels, factor.matrix.shape[1])) for factor in self._columns.user_effects]


def _joined(old: Effects, new: Effects, root: FloatArray) -> Effects:
    matrix = np.vstack([old.matrix, new.matrix]) @ root
    return Effects(np.append(old.index, new.index), matrix, max(old.n_levels, new.n_levels))


def _given_effects(rows: Rows, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """For the rows past those with weights: the variance of their effects, and their slopes in the coefficients.

    Adding them with no weight makes the selected inverse cover their combinations of levels.
    """
    cross = rows.cross(np.pad(weights, (0, len(rows.fixed) - len(weights))))
    identities = [np.eye(width) for _, width in rows.layout.shapes]
    system = Elimination(cross, identities)
    slopes = rows.fixed.copy()
    for column, absorbed in zip(slopes.T, system.solve(cross.mixed_information).T, strict=True):
        column -= rows.effect_sum(absorbed)
    return row_variances(rows, identities, system.inverse())[len(weights) :], slopes[len(weights) :]
