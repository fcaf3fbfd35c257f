"""Penalised least squares: the normal equations of fixed and group effects together.

Group effects are `b = Lambda u` with standard normal `u`, so Lambda may be singular.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.solver.crossproducts import CrossProducts
from brmspy.solver.dense import Cholesky, inverse_roots, multiply
from brmspy.solver.elimination import Elimination, level_precisions

LARGEST_DIRECT = 800
"""With more group effects than this outside the largest factor, `factorise` solves by iteration."""
ROUNDING = 1e-14
"""The share of X'WX's diagonal that is added to it, so that rounding cannot leave the system indefinite."""


def factorise(
    cross: CrossProducts, factors: Sequence[FloatArray], ridge: FloatArray | None = None
) -> Factorisation:
    """Prepare to solve with X'WX + diag(ridge) and Z'WZ + Sigma^-1, each Sigma being `factor @ factor.T`."""
    is_small = cross.layout.size - cross.layout.lead_size <= LARGEST_DIRECT
    ridge = ROUNDING * cross.fixed_information.diagonal() + (0 if ridge is None else ridge)
    return (Direct if is_small else Iterative)(cross, factors, ridge)


class Factorisation(ABC):
    def __init__(self, cross: CrossProducts, factors: Sequence[FloatArray], ridge: FloatArray | None) -> None:
        self.layout, self.factors = cross.layout, factors
        self.transposed = [factor.T for factor in factors]
        self.mixed = self.layout.transform(self.transposed, cross.mixed_information)
        self.fixed_information = cross.fixed_information + (0 if ridge is None else np.diag(ridge))

    def solve(
        self, fixed_score: FloatArray, effect_scores: Sequence[FloatArray]
    ) -> tuple[FloatArray, list[FloatArray]]:
        """The coefficients and each factor's levels x columns of effects, from X'Wy and Z'Wy."""
        scores = self.layout.transform(self.transposed, self.layout.stack(effect_scores)[:, None])
        coefficients, standardised = self.solve_standardised(fixed_score[:, None], scores)
        return coefficients[:, 0], self.layout.split(self.layout.transform(self.factors, standardised)[:, 0])

    @abstractmethod
    def solve_standardised(
        self, fixed_score: FloatArray, scores: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """The coefficients and stacked `u`, from columns X'Wy and Lambda' Z'Wy."""


class Direct(Factorisation):
    """Exact, and with the determinants that a likelihood needs."""

    def __init__(
        self, cross: CrossProducts, factors: Sequence[FloatArray], ridge: FloatArray | None = None
    ) -> None:
        super().__init__(cross, factors, ridge)
        self.effects = Elimination(cross, factors)
        self.absorbed = self.effects.solve(self.mixed)
        """How far `u` falls as each coefficient rises."""
        self.fixed_precision = self.fixed_information - self.mixed.T @ self.absorbed
        self.fixed = Cholesky(self.fixed_precision.copy())

    def solve_standardised(
        self, fixed_score: FloatArray, scores: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        coefficients = self.fixed.solve(fixed_score - self.absorbed.T @ scores)
        return coefficients, self.effects.solve(scores) - self.absorbed @ coefficients


class Iterative(Factorisation):
    """Conjugate gradients, preconditioned level by level: cost in proportion to the observed cells."""

    TOLERANCE = 1e-10
    MOST_ITERATIONS = 1000

    def __init__(self, cross: CrossProducts, factors: Sequence[FloatArray], ridge: FloatArray | None) -> None:
        super().__init__(cross, factors, ridge)
        self._levels = level_precisions(cross, factors)
        self._level_inverses = [multiply(root.mT, root) for root in map(inverse_roots, self._levels)]
        self._fixed = Cholesky(self.fixed_information.copy())
        self._information = cross.effect_information

    def solve_standardised(
        self, fixed_score: FloatArray, scores: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        from scipy.sparse.linalg import LinearOperator, cg

        right = np.concatenate([fixed_score, scores])[:, 0]
        # Unit diagonals make the stopping rule independent of the columns' units.
        diagonals = self.layout.stack([blocks.diagonal(axis1=1, axis2=2) for blocks in self._levels])
        scale = np.concatenate([self.fixed_information.diagonal(), diagonals]) ** -0.5
        shape = (len(right),) * 2
        system = LinearOperator(shape, lambda vector: scale * self._apply(scale * vector), dtype=float)
        guess = LinearOperator(shape, lambda vector: self._precondition(vector / scale) / scale, dtype=float)
        solution = (
            scale * cg(system, scale * right, rtol=self.TOLERANCE, maxiter=self.MOST_ITERATIONS, M=guess)[0]
        )
        return self._split(solution)

    def _split(self, vector: FloatArray) -> tuple[FloatArray, FloatArray]:
        n_fixed = len(self.fixed_information)
        return vector[:n_fixed, None], vector[n_fixed:, None]

    def _apply(self, vector: FloatArray) -> FloatArray:
        fixed, effects = self._split(vector)
        scores = self._information @ self.layout.transform(self.factors, effects)
        within = effects + self.layout.transform(self.transposed, scores)
        parts = [self.fixed_information @ fixed + self.mixed.T @ effects, within + self.mixed @ fixed]
        return np.concatenate(parts)[:, 0]

    def _precondition(self, vector: FloatArray) -> FloatArray:
        fixed, effects = self._split(vector)
        parts = [self._fixed.solve(fixed), self.layout.transform(self._level_inverses, effects)]
        return np.concatenate(parts)[:, 0]
