"""`gr(cov=)`: levels whose effects are related by a known matrix, so that `Cov(r_i, r_j) = A_ij Sigma`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg

from brmspy.arrays import FloatArray, IntArray
from brmspy.design.labelled import LabelledMatrix
from brmspy.errors import BrmspyError

MOST_LEVELS = 10_000
"""A decomposition of that many takes minutes, and several matrices of 0.8 GB."""
_ROUNDING = 1e-12
"""The least share of a level's variance that the others must leave unexplained."""


class Relatedness:
    """The matrix `A` over a block's fitted levels, and the normal distribution that it gives them."""

    def __init__(self, matrix: LabelledMatrix, rows: IntArray) -> None:
        self.root = _root(matrix, rows)
        """Lower triangular, with `root @ root.T` equal to `A`."""
        self._rows = rows

    def whitened(self, effects: FloatArray) -> FloatArray:
        """Draws x levels x columns, made independent over the levels."""
        by_level = effects.swapaxes(0, 1)
        solved = linalg.solve_triangular(
            self.root, by_level.reshape(len(by_level), -1), lower=True, check_finite=False
        )
        return solved.reshape(by_level.shape).swapaxes(0, 1)

    @cached_property
    def _precision(self) -> FloatArray:
        return linalg.cho_solve((self.root, True), np.eye(len(self.root)), overwrite_b=True)

    def given_others(self, levels: IntArray) -> tuple[FloatArray, FloatArray]:
        """For these levels: the weights on all levels that give their mean, and a root of their covariance.

        With `Q` the inverse of `A`, those are `-Q_ss^-1 Q_so` and `Q_ss^-1`.
        """
        covariance = np.linalg.inv(self._precision[np.ix_(levels, levels)])
        weights = -covariance @ self._precision[levels]
        weights[:, levels] = 0
        return weights, np.asarray(np.linalg.cholesky(covariance))

    def given_fitted(self, matrix: LabelledMatrix, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """The same for other rows of the matrix: `A_nf A_ff^-1`, and `A_nn - A_nf A_ff^-1 A_fn`."""
        known = len(self._rows)
        _require_few(matrix, len(rows))
        lower = _root(matrix, np.r_[self._rows, rows])[known:]
        weights = linalg.solve_triangular(self.root, lower[:, :known].T, lower=True, trans="T").T
        return weights, lower[:, known:]

    def diagonalising(self, information: FloatArray) -> tuple[FloatArray, FloatArray]:
        """`B` with `B B' = A`, and the diagonal that `B' diag(information) B` then is, largest first."""
        weighted = self.root * np.sqrt(information)[:, None]
        # Products that know the root is triangular take half the time or less.
        gram = linalg.lapack.dlauum(weighted, lower=True, overwrite_c=True)[0]
        values, vectors = linalg.eigh(gram, lower=True, overwrite_a=True, driver="evd")
        values[: np.count_nonzero(information == 0)] = 0  # They are zero but for rounding.
        return linalg.blas.dtrmm(1.0, self.root, vectors[:, ::-1], lower=True), np.maximum(values[::-1], 0)


_KNOWN: WeakKeyDictionary[LabelledMatrix, tuple[tuple[str, ...], Relatedness]] = WeakKeyDictionary()


def relatedness(matrix: LabelledMatrix, levels: Sequence[str]) -> Relatedness:
    known = _KNOWN.get(matrix)
    if known is None or known[0] != tuple(levels):
        known = _KNOWN[matrix] = tuple(levels), Relatedness(matrix, matrix.positions(levels, "levels"))
    return known[1]


def check_covariance(matrix: LabelledMatrix, levels: Sequence[str], group: str) -> None:
    matrix.positions(levels, f"levels of {group}")
    _require_few(matrix, len(levels))
    matrix.require_symmetric()
    relatedness(matrix, levels)
    # The rest of a much larger matrix is checked when a prediction needs it.
    if len(levels) < len(matrix.labels) <= max(2 * len(levels), MOST_LEVELS // 5):
        _root(matrix, np.arange(len(matrix.labels)))


def _require_few(matrix: LabelledMatrix, count: int) -> None:
    if count > MOST_LEVELS:
        raise BrmspyError(
            f"The data have {count:,} of the levels of the matrix {matrix.name}, and a known covariance can "
            f"relate at most {MOST_LEVELS:,}. Approximate it by nested groups, as in (1 | family/genus), or "
            "by its leading eigenvectors as predictors."
        )


def _root(matrix: LabelledMatrix, rows: IntArray) -> FloatArray:
    values = matrix.dense(rows)
    root, failed = linalg.lapack.dpotrf((values + values.T) / 2, lower=True, overwrite_a=True)
    is_lost = root.diagonal() ** 2 < _ROUNDING * values.diagonal()
    if failed or is_lost.any():
        label = matrix.labels[rows[failed - 1 if failed else is_lost.argmax()]]
        raise BrmspyError(
            f"The matrix {matrix.name} is not positive definite: given the other levels, {label!r} has no "
            "variance left. It must hold covariances, not distances. If two levels are identical, merge "
            "them; if it is singular by construction, add a little to its diagonal."
        )
    return np.asarray(root)
