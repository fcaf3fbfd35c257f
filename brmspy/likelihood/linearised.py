"""A likelihood fit as a few points around its estimate, so that all that reads draws can read it too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from brmspy.arrays import BoolArray, FloatArray
from brmspy.errors import BrmspyError
from brmspy.likelihood.estimates import Estimates
from brmspy.likelihood.fitted import FittedModel
from brmspy.likelihood.linear import LinearEstimates
from brmspy.likelihood.prediction import predicted_rows
from brmspy.model import BlockDraws, Draws, Model
from brmspy.model.names import predictor_tag, scalar_key
from brmspy.posterior.uncertainty import Wald
from brmspy.prediction import Forecast

_STEP = 3e-3
"""In standard errors. Central differences then lose a millionth to curvature, and no more to rounding."""
_MOST_EFFECTS = 4000


@dataclass(frozen=True, eq=False)
class Linearised:
    """The axes are the coefficients', then the variances', then any of the group effects."""

    fit: FittedModel
    effects_vary: bool = False
    """Otherwise the group effects stay at their conditional modes, as in R's marginaleffects."""

    @property
    def model(self) -> Model:
        return self.fit.model

    @property
    def estimates(self) -> Estimates:
        return self.fit.estimates

    @property
    def n_draws(self) -> int:
        return len(self.draws)

    def for_levels(self) -> Linearised:
        return replace(self, effects_vary=bool(self.model.blocks))

    def summarise(self, rows: Forecast, method: str, probs: Sequence[float]) -> pd.DataFrame:
        """As `fitted` and `predict` do. A weighted fit's new observation has a weight of one."""
        found = predicted_rows(self.fit, rows.model, rows.include, np.ones(1))
        if method == "posterior_predict":
            return found.predict(probs)
        return found.fitted("linear" if method == "posterior_linpred" else "response", probs)

    @cached_property
    def uncertainty(self) -> Wald:
        estimates, shifts = self.estimates, None
        to_basis = np.linalg.inv(estimates.working_root).T.astype(np.float64)
        if isinstance(estimates, LinearEstimates) and estimates.converged and not self.effects_vary:
            shifts = to_basis.T @ estimates.satterthwaite.shifts @ to_basis
        return Wald(self._steps, self._variance_axes[1], estimates.identification.changes, to_basis, shifts)

    @cached_property
    def draws(self) -> Draws:
        estimates, model = self.estimates, self.model
        coefficients = self._around(estimates.coefficients, estimates.coefficient_axes)
        values = {f"b_{predictor_tag(model, 0)}": coefficients}
        *groups, residual = map(self._around, self._matrices, self._variance_axes[0])
        if estimates.has_sigma:
            values[scalar_key(model, 0, "sigma")] = np.sqrt(residual[:, 0, 0])
        effects = list(map(self._around, estimates.effects, self._effect_axes())) if self.effects_vary else []
        for position, (matrices, modes) in enumerate(zip(groups, estimates.effects, strict=True)):
            keys = BlockDraws.keys(position)
            values[keys.sds], values[keys.correlation] = _sds_and_correlations(matrices)
            held = np.broadcast_to(modes, (len(coefficients), *modes.shape))
            values[keys.effects] = effects[position] if effects else held
        return Draws(values, np.zeros(len(coefficients)))

    def _around(self, centre: FloatArray, axes: FloatArray) -> FloatArray:
        """The points. Axes past those that are given change nothing."""
        count = len(self._steps)
        points, moves = np.repeat(centre[None], 2 * count + 1, axis=0), (axes.T * self._steps[: len(axes)]).T
        points[1 : 1 + len(axes)] += moves
        points[1 + count : 1 + count + len(axes)] -= moves
        return points

    @property
    def _matrices(self) -> list[FloatArray]:
        return [*self.estimates.group_covariances, np.array([[self.estimates.sigma**2]])]

    @cached_property
    def _variance_axes(self) -> tuple[list[FloatArray], BoolArray]:
        """What the axes add to each covariance matrix; and which of all the axes are arbitrary."""
        axes = self.estimates.variance_axes
        # The last axis moves whatever is undetermined, each matrix by its own amount so that nothing cancels.
        marks = [
            (1 + np.sqrt(place / 7)) * matrix * (unknown | (not self.estimates.converged))
            for place, (matrix, unknown) in enumerate(
                zip(self._matrices, self.estimates.unidentified, strict=True)
            )
        ]
        count = len(axes[0]) + 1 + self.effects_vary * sum(each.size for each in self.estimates.effects)
        stacks = [np.concatenate([own, mark[None]]) for own, mark in zip(axes, marks, strict=True)]
        return stacks, np.arange(count) == len(axes[0])

    @cached_property
    def _steps(self) -> FloatArray:
        """Shorter along an axis whose step would change a small variance by over a hundredth."""
        stacks, is_arbitrary = self._variance_axes
        variances = np.concatenate([matrix.diagonal() for matrix in self._matrices])
        changes = np.hstack([stack.diagonal(axis1=1, axis2=2) for stack in stacks])
        relative = abs(changes[:, variances > 0] / variances[variances > 0]).max(axis=1)
        steps = np.full(len(is_arbitrary), _STEP)
        steps[: len(relative)] /= np.maximum(1, 100 * _STEP * relative)
        return steps

    def _effect_axes(self) -> list[FloatArray]:
        """Axes x levels x columns for each factor, from Henderson's equations.

        With Z the columns of the standardised effects and P = Z'WZ + I, those effects have covariance
        sigma^2 P^-1 given the coefficients, and move by -P^-1 Z'WX times any move of the coefficients.
        """
        estimates, model = self.estimates, self.model
        sizes = [each.size for each in estimates.effects]
        if sum(sizes) > _MOST_EFFECTS:
            raise BrmspyError(
                f"This needs the joint errors of all {sum(sizes):,} group effects; the limit is "
                f"{_MOST_EFFECTS:,}. coef() and fitted() give each level's estimates with their errors."
            )
        parts = []
        for block, root, size in zip(model.blocks, estimates.relative_factors, sizes, strict=True):
            rows, columns = np.indices(block.matrix.shape).reshape(2, -1)
            places = rows, block.index[rows] * len(root) + columns
            parts.append(sparse.csr_array(((block.matrix @ root).ravel(), places), (model.n_rows, size)))
        design = sparse.hstack(parts, format="csr")
        weighted = design.T.multiply(estimates.working_weights)
        inverse_root = linalg.inv(linalg.cholesky((weighted @ design).toarray() + np.eye(sum(sizes)))).T
        pushed = weighted @ model.predictors[0].design.matrix @ estimates.coefficient_axes.T
        axes = np.zeros((len(self._steps), sum(sizes)))
        axes[: pushed.shape[1]] = -(inverse_root @ pushed).T @ inverse_root
        axes[-sum(sizes) :] = estimates.sigma * inverse_root
        split = np.split(axes, np.cumsum(sizes)[:-1], axis=1)
        return [
            own.reshape(len(axes), -1, len(root)) @ root.T
            for own, root in zip(split, estimates.relative_factors, strict=True)
        ]


def _sds_and_correlations(matrices: FloatArray) -> tuple[FloatArray, FloatArray]:
    """A step from a singular matrix may leave it slightly indefinite. A constant correlates with nothing."""
    sds = np.sqrt(np.maximum(matrices.diagonal(axis1=1, axis2=2), 0)) * (matrices[0].diagonal() > 0)
    scales = np.where(sds > 0, sds, np.inf)
    off_diagonal = 1 - np.eye(sds.shape[1])
    correlations = matrices / scales[:, :, None] / scales[:, None, :] * off_diagonal
    # Shrinking the correlations by the smallest eigenvalue makes the matrix semidefinite again.
    correlations /= np.maximum(1, -np.linalg.eigvalsh(correlations)[:, :1, None])
    return sds, correlations + 1 - off_diagonal
