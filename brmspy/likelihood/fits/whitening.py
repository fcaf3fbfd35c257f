"""Changes of basis that take the predictors' units and origins out of the search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.solver.crossproducts import Effects

Sets = Sequence[Sequence[int]]
"""One factor's columns in disjoint correlated sets, of one column or more. A column in no set is left out."""
Structure = Sequence[Sets]

RANK_TOLERANCE = 1e-11


def triangle_of(matrix: FloatArray) -> FloatArray:
    """The R of a QR decomposition."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def orthonormal(
    matrix: FloatArray, weights: FloatArray | None, total: float
) -> tuple[FloatArray, FloatArray]:
    """Q and triangular R with `matrix = Q R` and `Q'WQ = total * I`. Rows of zero weight are zero in Q."""
    if weights is None:
        columns, triangle = np.linalg.qr(matrix)
    else:
        roots = np.sqrt(weights)[:, None]
        columns, triangle = np.linalg.qr(matrix * roots)
        columns = np.divide(columns, roots, out=np.zeros(columns.shape), where=roots > 0)
    return np.multiply(columns, total**0.5, order="C"), triangle / total**0.5


class Columns:
    """A design with orthonormal columns in place of the user's, and the triangles that lead back.

    Under the weights, a fixed column's mean square is one, and so is an average level's information.
    """

    def __init__(
        self,
        fixed: FloatArray,
        effects: Sequence[Effects],
        fixed_weights: FloatArray | None,
        effect_weights: FloatArray | None,
    ) -> None:
        self.total = len(fixed) if fixed_weights is None else float(fixed_weights.sum())
        self.fixed, self.triangle = orthonormal(fixed, fixed_weights, self.total)
        _require_independent(self.triangle)
        self.to_user = np.linalg.inv(self.triangle).astype(np.float64)
        self.user_effects, self.effects, self.effect_triangles = effects, [], []
        for factor in effects:
            columns, triangle = orthonormal(factor.matrix, effect_weights, factor.n_levels)
            self.effects.append(Effects(factor.index, columns, factor.n_levels))
            self.effect_triangles.append(triangle)


def _require_independent(triangle: FloatArray) -> None:
    if (
        len(triangle) < triangle.shape[1]
        or (abs(triangle.diagonal()) <= RANK_TOLERANCE * _norms(triangle)).any()
    ):
        raise BrmspyError(
            "The population-level columns are linearly dependent in the rows that have weight, so their "
            "coefficients cannot be told apart. Remove the redundant terms."
        )


@dataclass(frozen=True, eq=False)
class Basis:
    """Working columns for one factor's sets: each set orthonormal, and the sets side by side."""

    sizes: tuple[int, ...]
    """The rank of each set."""
    projection: FloatArray
    """Takes the factor's whitened columns to the working columns."""
    to_user: FloatArray
    """Takes working effects to the effects of the user's columns."""
    from_user: FloatArray

    @classmethod
    def of(cls, triangle: FloatArray, sets: Sets) -> Basis:
        width, norms = triangle.shape[1], _norms(triangle)
        projection, to_user, from_user = (
            np.zeros(triangle.shape),
            np.zeros((width, width)),
            np.zeros((width, width)),
        )
        sizes, start = [], 0
        for members in sets:
            if columns := [column for column in members if norms[column] > 0]:
                left, values, right = np.linalg.svd(
                    triangle[:, columns] / norms[columns], full_matrices=False
                )
                rank = int((values > RANK_TOLERANCE).sum())
                part, start = slice(start, start + rank), start + rank
                projection[:, part] = left[:, :rank]
                to_user[columns, part] = (right[:rank] / norms[columns]).T / values[:rank]
                from_user[part, columns] = values[:rank, None] * right[:rank] * norms[columns]
                sizes.append(rank)
        return cls(tuple(sizes), projection[:, :start], to_user[:, :start], from_user[:start])


def _norms(matrix: FloatArray) -> FloatArray:
    return np.sqrt(np.square(matrix).sum(axis=0))
