"""Penalised least squares: the normal equations of fixed and group effects together.

Group effects are `b = Lambda u` with standard normal `u`, so Lambda may be singular.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.solver.crossproducts import CrossProducts, MixedDesign, Pair
from brmspy.solver.dense import Cholesky, flatten, inverse_roots, multiply, sandwich, times

ROUNDING = 1e-14
"""The share of X'WX's diagonal that is added to it, so that rounding cannot leave the system indefinite."""


class Direct:
    """Solves with X'WX + diag(ridge) and Z'WZ + Sigma^-1, each Sigma being `factor @ factor.T`.

    It is exact, and has the determinants that a likelihood needs.
    """

    def __init__(
        self, cross: CrossProducts, factors: Sequence[FloatArray], ridge: FloatArray | None = None
    ) -> None:
        self.layout, self.factors = cross.layout, factors
        self.transposed = [factor.T for factor in factors]
        self.mixed = self.layout.transform(self.transposed, cross.mixed_information)
        self.fixed_information = cross.fixed_information + (0 if ridge is None else np.diag(ridge))
        self.effects = Elimination(cross, factors)
        self.absorbed = self.effects.solve(self.mixed)
        """How far `u` falls as each coefficient rises."""
        self.fixed_precision = self.fixed_information - self.mixed.T @ self.absorbed
        self.fixed = Cholesky(self.fixed_precision.copy())

    def solve(
        self, fixed_score: FloatArray, effect_scores: Sequence[FloatArray]
    ) -> tuple[FloatArray, list[FloatArray]]:
        """The coefficients and each factor's levels x columns of effects, from X'Wy and Z'Wy."""
        scores = self.layout.transform(self.transposed, self.layout.stack(effect_scores)[:, None])
        coefficients, standardised = self.solve_standardised(fixed_score[:, None], scores)
        return coefficients[:, 0], self.layout.split(self.layout.transform(self.factors, standardised)[:, 0])

    def solve_standardised(
        self, fixed_score: FloatArray, scores: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The coefficients and stacked `u`, from columns X'Wy and Lambda' Z'Wy."""
        coefficients = self.fixed.solve(fixed_score - self.absorbed.T @ scores)
        return coefficients, self.effects.solve(scores) - self.absorbed @ coefficients


@dataclass(frozen=True, eq=False)
class SelectedInverse:
    """A^-1 where Z'WZ has entries, laid out as `CrossProducts` is."""

    levels: Sequence[FloatArray]
    pairs: Mapping[Pair, FloatArray]


def level_precisions(cross: CrossProducts, factors: Sequence[FloatArray]) -> list[FloatArray]:
    """The diagonal blocks of A."""
    return [
        sandwich(factor, information, factor) + np.eye(len(factor))
        for factor, information in zip(factors, cross.level_information, strict=True)
    ]


class Elimination:
    def __init__(self, cross: CrossProducts, factors: Sequence[FloatArray]) -> None:
        self._layout = layout = cross.layout
        self.log_determinant = 0.0
        if not factors:
            return
        levels = level_precisions(cross, factors)
        self._roots = inverse_roots(levels[layout.order[0]])
        self.log_determinant -= 2 * float(np.log(self._roots.diagonal(axis1=1, axis2=2)).sum())
        if len(factors) == 1:
            return
        lead = multiply(self._roots, factors[layout.order[0]].T)
        self._coupling = [
            multiply(
                lead.take(layout.cells[pair].first, axis=0),
                times(cross.pair_information[pair], factors[pair[1]]),
            )
            for pair in layout.lead_pairs
        ]
        between = [
            sandwich(factors[i], cross.pair_information[i, k], factors[k]) for i, k in layout.other_pairs
        ]
        self._kept = [levels[factor] for factor in layout.order[1:]] + between
        self._remainder = layout.plan.factorise(flatten(self._coupling), flatten(self._kept + between))
        self.log_determinant += self._remainder.log_determinant

    def solve(self, right: FloatArray) -> FloatArray:
        """A^-1 times stacked effects x r."""
        if not right.size:
            return right
        size = self._layout.lead_size
        blocked = (*self._roots.shape[:2], -1)
        forward = multiply(self._roots, right[:size].reshape(blocked)).reshape(size, -1)
        solution = np.empty(right.shape)
        if self._layout.cells:
            coupling = self._remainder.coupling
            solution[size:] = self._remainder.solve(right[size:] - coupling.T @ forward)
            forward -= coupling @ solution[size:]
        multiply(self._roots.mT, forward.reshape(blocked), solution[:size].reshape(blocked))
        return solution

    def inverse(self) -> SelectedInverse:
        layout = self._layout
        if not layout.cells:
            return SelectedInverse([multiply(self._roots.mT, self._roots)] if layout.shapes else [], {})
        coupled, within = self._remainder.inverse()
        kept = _unflatten(within, self._kept)
        levels = dict(zip(layout.order[1:], kept, strict=False))
        pairs = dict(zip(layout.other_pairs, kept[len(levels) :], strict=True))
        inner = np.eye(self._roots.shape[1])
        for pair, solved, blocks in zip(
            layout.lead_pairs, _unflatten(coupled, self._coupling), self._coupling, strict=True
        ):
            first = layout.cells[pair].first
            inner = inner + _sum_by(first, multiply(solved, blocks.mT), len(self._roots))
            pairs[pair] = -multiply(self._roots.mT.take(first, axis=0), solved)
        levels[layout.order[0]] = multiply(self._roots.mT, multiply(inner, self._roots))
        return SelectedInverse([levels[factor] for factor in range(len(levels))], pairs)


def row_variances(rows: MixedDesign, factors: Sequence[FloatArray], inverse: SelectedInverse) -> FloatArray:
    """The diagonal of Z Lambda A^-1 Lambda' Z'."""
    columns = [effects.matrix @ factor for effects, factor in zip(rows.effects, factors, strict=True)]
    variances = np.zeros(len(rows.fixed))
    for effects, matrix, blocks in zip(rows.effects, columns, inverse.levels, strict=True):
        variances += _bilinear(matrix, blocks.take(effects.index, axis=0), matrix)
    for (one, other), blocks in inverse.pairs.items():
        of_row = rows.layout.cells[one, other].of_row
        variances += 2 * _bilinear(columns[one], blocks.take(of_row, axis=0), columns[other])
    return variances


def _bilinear(left: FloatArray, blocks: FloatArray, right: FloatArray) -> FloatArray:
    return np.einsum("na,na->n", left, np.einsum("nab,nb->na", blocks, right))


def _unflatten(values: FloatArray, like: Sequence[FloatArray]) -> list[FloatArray]:
    arrays, start = [], 0
    for array in like:
        arrays.append(values[start : start + array.size].reshape(array.shape))
        start += array.size
    return arrays


def _sum_by(index: IntArray, blocks: FloatArray, n_groups: int) -> FloatArray:
    size = blocks.shape[1] * blocks.shape[2]
    positions = (index[:, None] * size + np.arange(size)).ravel()
    sums = np.bincount(positions, blocks.ravel(), n_groups * size)
    return sums.astype(np.float64, copy=False).reshape(n_groups, *blocks.shape[1:])
