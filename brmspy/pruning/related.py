"""REML for group terms whose levels are related or share rows, which the sparse solver cannot hold.

With Z the effects' columns less their regression on the fixed ones, and L a root of the effects' covariance
over sigma^2, the deviance is log|A| + (n - p) log(y'y - y'Z L A^-1 L'Z'y), where A = I + L'Z'Z L.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from brmspy.arrays import FloatArray, by_member
from brmspy.likelihood.linear import LinearProblem
from brmspy.likelihood.submodels import Basis, Structure, triangle_of
from brmspy.model import GroupBlock

MOST_EFFECTS = 3000
"""One step costs the cube of their number."""
PROBES = 4


class RelatedFit(NamedTuple):
    deviance: float
    converged: bool
    n_identified: int
    relative_factors: list[FloatArray]


def _columns(block: GroupBlock) -> sparse.csr_array:
    """Rows x (columns x levels)."""
    size, count = len(block.index), len(block.levels)
    places, starts = np.arange(size).repeat(len(block.coefs)), count * np.arange(len(block.coefs))
    parts = (
        sparse.csr_array(
            (matrix.ravel(), (places, (index[:, None] + starts).ravel())), (size, count * len(starts))
        )
        for index, matrix in by_member(block)
    )
    return sum(parts, next(parts))


class RelatedProblem:
    """`rows` has no group effects, and `blocks` have its rows."""

    def __init__(self, rows: LinearProblem, blocks: Sequence[GroupBlock]) -> None:
        roots = np.sqrt(rows.weights)
        fixed, y = rows.rows.fixed * roots[:, None] / rows.n_rows**0.5, rows.y * roots
        parts = [sparse.diags_array(roots) @ _columns(block) for block in blocks]
        self.counts = [len(block.levels) for block in blocks]
        self.triangles = [
            triangle_of(np.vstack([matrix * roots[:, None] for _, matrix in by_member(block)]))
            * (block.level_variance / len(block.levels)) ** 0.5
            for block in blocks
        ]
        related = sparse.block_diag(
            [
                block.related.root if block.related else sparse.eye_array(len(block.levels))
                for block in blocks
                for _ in block.coefs
            ]
        ).toarray()
        columns = sparse.hstack(parts).tocsr()
        absorbed = columns.T @ fixed
        self.cross = related.T @ ((columns.T @ columns).toarray() - absorbed @ absorbed.T) @ related
        self.scores = related.T @ (columns.T @ y) / rows.squares**0.5
        self.freedom = rows.n_rows - fixed.shape[1]
        # Variances are identified if their matrices are independent, as they then are on random vectors.
        probes = np.random.default_rng(0).normal(size=(len(y), PROBES))
        probes -= fixed @ (fixed.T @ probes)
        self.probes, self.probe_squares = related.T @ (columns.T @ probes), np.square(probes).sum()

    def fit(self, structure: Structure, start: RelatedFit | None = None) -> RelatedFit:
        bases = [Basis.of(triangle, sets) for triangle, sets in zip(self.triangles, structure, strict=True)]
        masks = [
            linalg.block_diag(np.zeros((0, 0)), *(np.tri(size) for size in basis.sizes)) > 0
            for basis in bases
        ]
        ends = np.cumsum([mask.sum() for mask in masks])

        def factors(values: FloatArray) -> list[FloatArray]:
            lowers = [np.zeros(mask.shape) for mask in masks]
            for lower, mask, part in zip(lowers, masks, np.split(values, ends[:-1]), strict=True):
                lower[mask] = part
            return [basis.to_user @ lower for basis, lower in zip(bases, lowers, strict=True)]

        def objective(values: FloatArray) -> tuple[float, FloatArray]:
            deviance, slopes = self._deviance(factors(values))
            parts = zip(bases, slopes, masks, strict=True)
            return deviance, np.concatenate([(basis.to_user.T @ slope)[mask] for basis, slope, mask in parts])

        if not ends[-1]:
            return RelatedFit(0.0, True, 0, factors(np.empty(0)))
        first = []
        for k, (basis, mask) in enumerate(zip(bases, masks, strict=True)):
            # An SD of zero is a stationary point, so no start is near it.
            root = basis.from_user @ start.relative_factors[k] if start else 2 * np.eye(len(mask))
            own = root @ root.T * (mask @ mask.T)
            first.append(np.linalg.cholesky(own + np.eye(len(mask)))[mask])
        found = optimize.minimize(objective, np.concatenate(first), jac=True, options={"gtol": 1e-4})
        is_level = bool(np.abs(found.jac * np.maximum(np.abs(found.x), 1)).max() < 0.05)
        return RelatedFit(float(found.fun), is_level, self._n_identified(bases, masks), factors(found.x))

    def _spread(self, factors: Sequence[FloatArray]) -> sparse.csr_array:
        parts = (sparse.kron(each, sparse.eye_array(n)) for each, n in zip(factors, self.counts, strict=True))
        return sparse.csr_array(sparse.block_diag(list(parts)))

    def _deviance(self, factors: Sequence[FloatArray]) -> tuple[float, list[FloatArray]]:
        """Less that of the model without effects; and its slopes in each factor."""
        root = self._spread(factors)
        half = root.T @ self.cross
        lower = linalg.cho_factor(root.T @ half.T + np.eye(len(half)), lower=True)
        solved, effects = linalg.cho_solve(lower, half), linalg.cho_solve(lower, root.T @ self.scores)
        explained = min(float(effects @ (root.T @ self.scores)), 1 - 1e-14)
        rest = (self.scores - half.T @ effects) * self.freedom / (1 - explained)
        whole, slopes, row, column = 2 * (solved.T - np.outer(rest, effects)), [], 0, 0
        for factor, count in zip(factors, self.counts, strict=True):
            height, width = factor.shape
            own = whole[row : row + height * count, column : column + width * count]
            slopes.append(np.einsum("iljl->ij", own.reshape(height, count, width, count)))
            row, column = row + height * count, column + width * count
        return 2 * np.log(lower[0].diagonal()).sum() + self.freedom * np.log1p(-explained), slopes

    def _n_identified(self, bases: Sequence[Basis], masks: Sequence[FloatArray]) -> int:
        """The rank of the products Z E Z'v, for each variance's unit matrix E, beside the residual's v."""
        moved = []
        for k, (basis, mask) in enumerate(zip(bases, masks, strict=True)):
            for i, j in np.argwhere(mask):
                units = [np.zeros((len(each.to_user),) * 2) for each in bases]
                units[k] = (unit := np.outer(basis.to_user[:, i], basis.to_user[:, j])) + unit.T
                moved.append(self._spread(units) @ self.probes)
        products = np.array(moved)
        gram = np.tensordot(products, self.cross @ products, ((1, 2), (1, 2)))
        shared = np.tensordot(products, self.probes)
        lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-12 * self.probe_squares))
        gram = (gram - np.outer(shared, shared) / self.probe_squares) / np.outer(lengths, lengths)
        return int(np.count_nonzero(np.linalg.eigvalsh(gram) > 1e-9))
