"""Changes of basis that take the predictors' units and origins out of the search."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from brmspy.arrays import FloatArray
from brmspy.errors import BrmspyError
from brmspy.likelihood.crossproducts import Effects

Sets = Sequence[Sequence[int]]
"""One factor's columns in disjoint correlated sets. A set of one is uncorrelated; a column in none is left out."""
Structure = Sequence[Sets]

RANK_TOLERANCE = 1e-11


def orthonormal(matrix: FloatArray, weights: FloatArray | None, total: float) -> tuple[FloatArray, FloatArray]:
    """Q and triangular R with `matrix = Q R` and `Q'WQ = total * I`. Rows of zero weight are zero in Q."""
    if weights is None:
        columns, triangle = np.linalg.qr(matrix)
    else:
        roots = np.sqrt(weights)[:, None]
        columns, triangle = np.linalg.qr(matrix * roots)
        columns = np.divide(columns, roots, out=np.zeros(columns.shape), where=roots > 0)
    return np.multiply(columns, total**0.5, order="C"), triangle / total**0.5


def whiten_fixed(fixed: FloatArray, weights: FloatArray | None, total: float) -> tuple[FloatArray, FloatArray]:
    columns, triangle = orthonormal(fixed, weights, total)
    if len(triangle) < fixed.shape[1] or (abs(triangle.diagonal()) <= RANK_TOLERANCE * _norms(triangle)).any():
        raise BrmspyError(
            "The population-level columns are linearly dependent in the rows that have weight, so their "
            "coefficients cannot be told apart. Remove the redundant terms."
        )
    return columns, triangle


def whiten_effects(effects: Effects, weights: FloatArray | None) -> tuple[Effects, FloatArray]:
    """Columns that give the average level unit information, and the R that leads back to the user's."""
    columns, triangle = orthonormal(effects.matrix, weights, effects.n_levels)
    return Effects(effects.index, columns, effects.n_levels), triangle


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
        projection, to_user, from_user = np.zeros(triangle.shape), np.zeros((width, width)), np.zeros((width, width))
        sizes, start = [], 0
        for members in sets:
            if columns := [column for column in members if norms[column] > 0]:
                left, values, right = np.linalg.svd(triangle[:, columns] / norms[columns], full_matrices=False)
                rank = int((values > RANK_TOLERANCE).sum())
                part, start = slice(start, start + rank), start + rank
                projection[:, part] = left[:, :rank]
                to_user[columns, part] = (right[:rank] / norms[columns]).T / values[:rank]
                from_user[part, columns] = values[:rank, None] * right[:rank] * norms[columns]
                sizes.append(rank)
        return cls(tuple(sizes), projection[:, :start], to_user[:, :start], from_user[:start])


def _norms(matrix: FloatArray) -> FloatArray:
    return np.sqrt(np.square(matrix).sum(axis=0))
