"""Penalised least squares for large crossed factors, rows with several levels, and related levels.

A factor's design is then `Z B`, with `Z` sparse. `Z'WZ` is never formed: conjugate gradients need only its
products, and its diagonal blocks to precondition them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray, IntArray, by_member
from brmspy.solver.crossproducts import CrossProducts, EffectLayout, Effects, MixedDesign, summation
from brmspy.solver.dense import Cholesky
from brmspy.solver.system import ROUNDING, Direct, level_precisions

TOLERANCE, MOST_ITERATIONS = 1e-7, 500
LARGEST_DIRECT = 800
"""With more group effects than this outside the largest factor, iteration is quicker."""


@dataclass(frozen=True, eq=False)
class StructuredEffects(Effects):
    """With several levels a row, `index` is rows x members and `matrix` is rows x members x columns."""

    basis: FloatArray | None = None
    """`B`: the levels' effects are this times independent ones, which are what is solved for."""

    def take(self, rows: IntArray) -> StructuredEffects:
        return replace(self, index=self.index[rows], matrix=self.matrix[rows])

    @cached_property
    def squares(self) -> FloatArray | None:
        return None if self.basis is None else self.basis**2


def spread(effects: Effects, independent: FloatArray, squared: bool = False) -> FloatArray:
    """`B` times values on the first axis; `squared`, for their variances."""
    basis = _basis(effects, squared)
    return independent if basis is None else np.tensordot(basis, independent, 1)


def gathered(effects: Effects, by_level: FloatArray, squared: bool = False) -> FloatArray:
    """`B'` times the levels' scores; `squared`, for their information."""
    basis = _basis(effects, squared)
    return by_level if basis is None else np.tensordot(basis.T, by_level, 1)


def _basis(effects: Effects, squared: bool) -> FloatArray | None:
    if not isinstance(effects, StructuredEffects):
        return None
    return effects.squares if squared else effects.basis


def design_of(fixed: FloatArray, effects: Sequence[Effects]) -> MixedDesign:
    is_structured = any(isinstance(each, StructuredEffects) for each in effects)
    others = sorted(each.n_levels * each.matrix.shape[-1] for each in effects)[:-1]
    return (StructuredDesign if is_structured or sum(others) > LARGEST_DIRECT else MixedDesign)(
        fixed, effects
    )


class StructuredDesign(MixedDesign):
    def __init__(self, fixed: FloatArray, effects: Sequence[Effects]) -> None:
        self.fixed, self.effects = fixed, tuple(effects)
        self.layout = EffectLayout([(each.n_levels, each.matrix.shape[-1]) for each in effects], {})
        self._members = [[summation(*own, each.n_levels) for own in by_member(each)] for each in effects]

    def effect_scores(self, values: FloatArray) -> FloatArray:
        scores = [
            gathered(each, np.reshape(sum(own @ values for own in members), (*shape, *values.shape[1:])))
            for each, members, shape in zip(self.effects, self._members, self.layout.shapes, strict=True)
        ]
        return self.layout.stack(scores, values.shape[1:])

    def effect_sum(self, stacked: FloatArray) -> FloatArray:
        total = np.zeros(len(self.fixed))
        for each, members, values in zip(
            self.effects, self._members, self.layout.split(stacked), strict=True
        ):
            by_level = spread(each, values).ravel()
            total += sum(own.T @ by_level for own in members)
        return total

    def cross(self, weights: FloatArray | None, with_fixed: bool = True) -> StructuredProducts:
        weights = np.ones(len(self.fixed)) if weights is None else weights
        weighted, levels = self.fixed * weights[:, None], []
        for each, members, (_, width) in zip(self.effects, self._members, self.layout.shapes, strict=True):
            pairs = zip(members, by_member(each), strict=True)
            sums = sum(own @ (matrix * weights[:, None]) for own, (_, matrix) in pairs)
            levels.append(gathered(each, np.reshape(sums, (-1, width, width)), squared=True))
        fixed, mixed = self.fixed.T @ weighted, self.effect_scores(weighted)
        return StructuredProducts(self.layout, fixed, mixed, levels, {}, self, weights)


@dataclass(frozen=True, eq=False)
class StructuredProducts(CrossProducts):
    """Its `level_information` is only the diagonal blocks of `Z'WZ`, and it holds no pairs."""

    design: StructuredDesign
    weights: FloatArray

    def times(self, weight: float) -> StructuredProducts:
        return replace(super().times(weight), weights=weight * self.weights)


def solve(
    cross: CrossProducts,
    factors: Sequence[FloatArray],
    ridge: FloatArray,
    fixed_score: FloatArray,
    effect_scores: Sequence[FloatArray],
) -> tuple[FloatArray, list[FloatArray]]:
    """The coefficients and each factor's effects, as `Direct` gives them, for either kind of design."""
    ridge = ridge + ROUNDING * cross.fixed_information.diagonal()
    if not isinstance(cross, StructuredProducts):
        return Direct(cross, factors, ridge).solve(fixed_score, effect_scores)
    design, layout, size, transposed = cross.design, cross.layout, len(ridge), [each.T for each in factors]
    information, mixed = (
        cross.fixed_information + np.diag(ridge),
        layout.transform(transposed, cross.mixed_information),
    )
    fixed, inverses = (
        Cholesky(information.copy()),
        [np.linalg.inv(each).astype(float) for each in level_precisions(cross, factors)],
    )

    def apply(vector: FloatArray) -> FloatArray:
        coefficients, standard = vector[:size], vector[size:]
        weighted = cross.weights * design.effect_sum(layout.transform(factors, standard))
        scores = layout.transform(transposed, design.effect_scores(weighted[:, None]))
        return np.vstack(
            [information @ coefficients + mixed.T @ standard, mixed @ coefficients + standard + scores]
        )

    def precondition(vector: FloatArray) -> FloatArray:
        return np.vstack([fixed.solve(vector[:size]), layout.transform(inverses, vector[size:])])

    right = np.vstack(
        [fixed_score[:, None], layout.transform(transposed, layout.stack(effect_scores)[:, None])]
    )
    solution = conjugate_gradients(apply, precondition, right)
    return solution[:size, 0], layout.split(layout.transform(factors, solution[size:])[:, 0])


Operator = Callable[[FloatArray], FloatArray]


def conjugate_gradients(apply: Operator, precondition: Operator, right: FloatArray) -> FloatArray:
    """Solves for each index of the last axis at once, which SciPy's `cg` does not.

    The residual is measured by the preconditioner, so in standard errors whatever the units.
    """

    def inner(first: FloatArray, second: FloatArray) -> FloatArray:
        return (first * second).sum(axis=tuple(range(right.ndim - 1)))

    solution, residual = np.zeros(right.shape), right.copy()
    direction = precondition(residual)
    size = inner(residual, direction)
    least, is_open = TOLERANCE**2 * np.minimum(size, 1e6), size > 0
    for _ in range(MOST_ITERATIONS):
        moved = apply(direction)
        curvature = inner(direction, moved)
        is_open &= (size > least) & (curvature > 0)
        if not is_open.any():
            break
        step = np.divide(size, curvature, out=np.zeros(size.shape), where=is_open)
        solution += step * direction
        residual -= step * moved
        guess = precondition(residual)
        before, size = size, inner(residual, guess)
        direction = guess + np.divide(size, before, out=np.zeros(size.shape), where=is_open) * direction
    return solution
