"""A choice of group columns and correlations, in a basis free of units; and which variances it identifies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, pairwise

import numpy as np
from scipy.linalg import block_diag

from brmspy.arrays import BoolArray, FloatArray
from brmspy.errors import BrmspyError
from brmspy.likelihood.covariance import Covariance, CovarianceSpace
from brmspy.solver.crossproducts import CrossProducts, Effects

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


class OrthonormalDesign:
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


class Submodel:
    """One structure of a problem's group effects, and the way between its working columns and the user's."""

    def __init__(self, triangles: Sequence[FloatArray], structure: Structure | None) -> None:
        if structure is None:
            structure = [[range(triangle.shape[1])] for triangle in triangles]
        self.structure = tuple(
            tuple(tuple(members) for members in sets if len(members)) for sets in structure
        )
        self.bases = [
            Basis.of(triangle, sets) for triangle, sets in zip(triangles, self.structure, strict=True)
        ]
        self.active = [factor for factor, basis in enumerate(self.bases) if basis.sizes]
        self.projections = {factor: self.bases[factor].projection for factor in self.active}
        self.sizes = [self.bases[factor].sizes for factor in self.active]
        self.space = CovarianceSpace(self.sizes)
        sizes = [len(members) for sets in self.structure for members in sets]
        self.n_columns = sum(sizes)
        self.n_parameters = sum(size * (size + 1) // 2 for size in sizes)

    def working_effects(self, whitened: Sequence[Effects]) -> list[Effects]:
        return [
            replace(whitened[i], matrix=whitened[i].matrix @ matrix) for i, matrix in self.projections.items()
        ]

    def working_matrix(self, relative_factors: Sequence[FloatArray]) -> FloatArray:
        roots = [self.bases[factor].from_user @ relative_factors[factor] for factor in self.active]
        return self.space.join([root @ root.T for root in roots])

    def working_point(self, relative_factors: Sequence[FloatArray], coefficients: FloatArray) -> Covariance:
        """Undoes `user_factors`. Unlike `working_matrix`, it keeps a zero SD exactly zero."""
        roots = [self.bases[factor].from_user @ relative_factors[factor] for factor in self.active]
        return self.space.from_root(self.space.join(roots), coefficients)

    def user_factors(self, point: Covariance) -> list[FloatArray]:
        """Each factor's Lambda, from standardised working effects to the user's; empty if it is left out."""
        root, parts = point.axes * point.sds, dict(zip(self.active, self.space.factors, strict=True))
        return [
            basis.to_user @ root[parts[factor], parts[factor]] if factor in parts else basis.to_user
            for factor, basis in enumerate(self.bases)
        ]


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
