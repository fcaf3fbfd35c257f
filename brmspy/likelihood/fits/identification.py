"""Which variances a design cannot identify, whatever the response, and which tests rest on them.

The rows' covariance is linear in the (co)variances: V = sum_j theta_j G_j. The data speak of theta
only through M V M, where M takes out the fixed columns X. So a direction c with sum_j c_j M G_j M = 0 is
unknown. Those are the null vectors of K_ij = tr(M G_i M G_j), which needs only the cross-products.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy.linalg import block_diag

from brmspy.arrays import BoolArray, FloatArray
from brmspy.likelihood.fits.submodel import Submodel
from brmspy.solver.crossproducts import CrossProducts

_NULL = 1e-11
"""An eigenvalue of K below this is rounding, with each G_j of length one."""


@dataclass(frozen=True, eq=False)
class Identification:
    n_parameters: int
    """How many variances and covariances, or combinations of them, the design identifies."""
    unknown: list[BoolArray]
    """The entries that it does not: in each factor's covariance matrix, then in the residual's."""
    changes: FloatArray
    """For each unknown direction, what it adds to the covariance of the coefficients in `to_user`'s terms."""
    to_user: FloatArray

    def affects_each(self, contrasts: FloatArray) -> BoolArray:
        """For each row, whether its variance is unknown."""
        rows = self._unit_rows(contrasts)
        return np.asarray((abs(np.sum(rows @ self.changes * rows, axis=2)) > 1e-9).any(axis=0))

    def affects(self, contrasts: FloatArray) -> bool:
        """Whether the rows' covariance, and so their joint test, is unknown."""
        rows = self._unit_rows(contrasts)
        return bool((abs(rows @ self.changes @ rows.T) > 1e-9).any())

    def _unit_rows(self, contrasts: FloatArray) -> FloatArray:
        rows = contrasts @ self.to_user
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo(float).tiny)


def identify(
    cross: CrossProducts, submodel: Submodel, to_user: FloatArray, n_rows: float | None
) -> Identification:
    """`cross` is of the submodel's working columns. `n_rows` is None if the rows have no residual."""
    whitener = np.linalg.inv(np.linalg.cholesky(cross.fixed_information)).T
    mixed = cross.layout.split(cross.mixed_information @ whitener)
    # For each factor, parameters x columns x columns: the E_j of G_j = Z (I kron E_j) Z'.
    units = [_unit_matrices(sizes) for sizes in submodel.sizes]
    # X'G_j X, with X orthonormal.
    fixed = [
        np.tensordot(e, np.tensordot(q, q, (0, 0)), ((1, 2), (0, 2)))
        for q, e in zip(mixed, units, strict=True)
    ]
    fixed_parts = np.concatenate([*fixed, np.eye(len(whitener))[None]])
    gram, lengths = _gram(cross, mixed, units, fixed_parts, n_rows or 0)
    count = len(gram) - (n_rows is None)
    values, vectors = np.linalg.eigh(gram[:count, :count] / np.outer(lengths[:count], lengths[:count]))
    null = np.pad(vectors[:, abs(values) < _NULL].T / lengths[:count], ((0, 0), (0, len(gram) - count)))
    parts = np.split(null, np.cumsum([len(each) for each in units], dtype=np.int64), axis=1)
    moves = {factor: np.tensordot(parts[k], units[k], 1) for k, factor in enumerate(submodel.active)}
    least = 1e-6 * abs(null).max(axis=1, initial=0)[:, None, None]
    unknown = []
    for factor, (basis, sets) in enumerate(zip(submodel.bases, submodel.structure, strict=True)):
        scaled = basis.to_user * np.linalg.norm(basis.from_user, axis=0)[:, None]
        move = moves.get(factor, np.zeros((len(null), 0, 0)))
        entries = (abs(scaled @ move @ scaled.T) > least).any(axis=0)
        # Columns that are aliased within a set never reached the working columns.
        is_aliased = abs((basis.to_user @ basis.from_user).diagonal() - 1) > 1e-8
        for members in sets:
            own = is_aliased[list(members)]
            entries[np.ix_(members, members)] |= own | own[:, None]
        unknown.append(entries)
    unknown.append((abs(null[:, -1, None, None]) > least).any(axis=0))
    changes = np.tensordot(null, fixed_parts, 1)
    # A direction that is null only to within `_NULL` leaves a trace of about its root here.
    changes = changes[np.linalg.norm(changes, axis=(1, 2)) > 30 * _NULL**0.5]
    return Identification(count - len(null), unknown, changes, to_user @ whitener)


def _unit_matrices(sizes: tuple[int, ...]) -> FloatArray:
    rows, columns = np.nonzero(np.triu(block_diag(*(np.ones((size, size)) for size in sizes))))
    units, each = np.zeros((len(rows), sum(sizes), sum(sizes))), np.arange(len(rows))
    units[each, rows, columns] = units[each, columns, rows] = 1
    return units


def _gram(
    cross: CrossProducts,
    mixed: list[FloatArray],
    units: list[FloatArray],
    fixed_parts: FloatArray,
    n_rows: float,
) -> tuple[FloatArray, FloatArray]:
    """K, with the residual's G = I last, and the length of each G_j. `mixed` is Z'X.

    As M = I - XX', K_ij = tr(G_i G_j) - 2 tr(X'G_i G_j X) + tr(X'G_i X X'G_j X).
    """
    ends = np.cumsum([0, *map(len, units)])
    own = [slice(start, end) for start, end in pairwise(ends)]
    whole, absorbed = np.zeros((2, ends[-1] + 1, ends[-1] + 1))
    whole[-1, -1], absorbed[:, -1] = n_rows, np.trace(fixed_parts, axis1=1, axis2=2)
    for one, other in combinations_with_replacement(range(len(units)), 2):
        if one == other:
            blocks, first, second = cross.level_information[one], *[np.arange(len(mixed[one]))] * 2
            whole[own[one], -1] = np.tensordot(units[one], blocks.sum(axis=0))
        else:
            cells, blocks = cross.between(one, other)
            first, second = cells.first, cells.second
        # The blocks of Z'XX'Z in the cells where Z'Z has any, a fixed column at a time to bound the memory.
        through_fixed = np.zeros(blocks.shape)
        for k in range(fixed_parts.shape[1]):
            through_fixed += mixed[one][first, :, k, None] * mixed[other][second, None, :, k]
        for total, partners in (whole, blocks), (absorbed, through_fixed):
            products = np.tensordot(units[one], np.tensordot(blocks, partners, (0, 0)), ((1, 2), (0, 2)))
            total[own[one], own[other]] = np.tensordot(products, units[other], ((1, 2), (1, 2)))
    upper = np.triu(whole - 2 * absorbed + np.tensordot(fixed_parts, fixed_parts, ((1, 2), (1, 2))))
    return upper + np.triu(upper, 1).T, np.sqrt(whole.diagonal())
