"""What the data cannot identify. These only report: the priors and family decide if it is an error."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.design.encoded import GroupTerm

_TOLERANCE = 1e-7
"""The share of a column's length that must be its own, as in R's `lm`."""
_ROUNDING = 1e-13
_MOST_CELLS = 4_000_000
"""The largest matrix whose rank is worth a dense decomposition."""


def aliased_columns(matrix: FloatArray, *, with_constant: bool = False) -> list[tuple[int, ...]]:
    """For each column that earlier ones determine: the positions of those it depends on, then its own.

    A column of zeros is alone in its set. `with_constant` is for a constant outside the matrix, such as
    ordinal thresholds. The answer does not depend on any column's units, nor, given a constant, its origin.
    """
    if not matrix.size:
        return []
    has_intercept = not with_constant and bool(np.all(matrix[:, 0] == 1))
    sizes = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    columns = matrix / np.where(sizes > 0, sizes, 1)
    means = columns.mean(axis=0) * (with_constant or has_intercept)
    means[0] *= not has_intercept
    columns -= means
    gram = columns.T @ columns
    lengths = np.sqrt(np.diag(gram))
    lengths = np.where(lengths > _ROUNDING * np.sqrt(len(matrix)), lengths, np.inf)
    if np.linalg.eigvalsh(gram / np.outer(lengths, lengths))[0] > 1e-8:
        return []
    aliased = []
    for position, weights in _dependencies(np.asarray(np.linalg.qr(columns / lengths, mode="r"))):
        partners = np.abs(weights) > 1e-5
        if has_intercept:
            scale = lengths[position] if np.isfinite(lengths[position]) else 0.0
            partners[0] = abs(means[position] - scale * weights @ (means / lengths)) > _TOLERANCE
        aliased.append((*np.flatnonzero(partners).tolist(), position))
    return aliased


def _dependencies(columns: FloatArray) -> list[tuple[int, FloatArray]]:
    """Each dependent column, with its weights on the independent ones before it."""
    count = columns.shape[1]
    basis, triangle = np.zeros((count, len(columns))), np.zeros((count, count))
    kept: list[int] = []
    found = []
    for position, column in enumerate(columns.T):
        rank = len(kept)
        shares = basis[:rank] @ column
        rest = column - shares @ basis[:rank]
        rest -= (basis[:rank] @ rest) @ basis[:rank]
        if (length := np.linalg.norm(rest)) > _TOLERANCE:
            basis[rank], triangle[:rank, rank], triangle[rank, rank] = rest / length, shares, length
            kept.append(position)
        else:
            weights = np.zeros(count)
            weights[kept] = solve_triangular(triangle[:rank, :rank], shares) if rank else []
            found.append((position, weights))
    return found


def _is_confounded_with_residual(index: IntArray, matrix: FloatArray) -> bool:
    """Whether each level's effects can fit its rows exactly, which leaves nothing to tell the residual SD."""
    counts = np.bincount(index)
    if counts.max() > matrix.shape[1]:
        return False
    order = np.argsort(index, kind="stable")
    within = np.arange(len(index)) - (np.cumsum(counts) - counts)[index[order]]
    blocks = np.zeros((len(counts), counts.max(), matrix.shape[1]))
    blocks[index[order], within] = matrix[order] / np.maximum(
        np.abs(matrix).max(axis=0), np.finfo(float).tiny
    )
    return bool(np.linalg.matrix_rank(blocks).sum() == len(index))


def groups_confounded_with_residual(
    terms: Sequence[GroupTerm], weights: FloatArray | None = None
) -> list[str]:
    """The grouping factors of one predictor whose terms, taken together, are confounded with the residual."""
    confounded, rows = [], slice(None) if weights is None else weights > 0
    for group in dict.fromkeys(term.group for term in terms):
        own = [term for term in terms if term.group == group]
        index = own[0].index[rows]
        could_be = 0 < len(index) <= len(own[0].levels) * sum(len(term.coefs) for term in own)
        if could_be and _is_confounded_with_residual(index, np.hstack([term.matrix[rows] for term in own])):
            confounded.append(group)
    return confounded


def fits_every_row(fixed: FloatArray, effects: Sequence[tuple[IntArray, FloatArray]]) -> bool:
    """Whether these columns and these factors' effects, each an index and a matrix, can fit any response."""
    if any(_is_confounded_with_residual(index, matrix) for index, matrix in effects):
        return True
    size, width = (
        len(fixed),
        fixed.shape[1] + sum((index.max() + 1) * each.shape[1] for index, each in effects),
    )
    if width < size or size * width > _MOST_CELLS:
        return False
    spread = [
        (index[:, None] == np.unique(index)) * column[:, None] for index, each in effects for column in each.T
    ]
    return _column_basis(np.hstack([fixed, *spread])).shape[1] == size


def sole_sources(matrix: FloatArray, groups: Sequence[IntArray]) -> BoolArray:
    """For each set of rows, whether some combination of the columns is zero in all the others."""
    basis = _column_basis(matrix)
    shares = [np.linalg.norm(basis[rows], 2) if basis.size else 0.0 for rows in groups]
    return np.array(shares) > 1 - 1e-10


def _column_basis(matrix: FloatArray) -> FloatArray:
    lengths = np.linalg.norm(matrix, axis=0)
    basis, values, _ = np.linalg.svd(matrix / np.where(lengths > 0, lengths, 1), full_matrices=False)
    return basis[:, values > _TOLERANCE]
