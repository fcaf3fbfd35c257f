"""Factorise S = R - B'B, the part of the system that is left when a diagonal part has been eliminated.

A plan is made once from the positions of the entries of the coupling B and the remainder R. A small or well
filled S is factorised densely. A large sparse one, as nested factors give, has mutually unconnected unknowns
peeled off it, which leaves a smaller problem of the same form.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.errors import BrmspyError
from brmspy.solver.dense import Cholesky

LARGEST_DENSE = 12_000
SMALLEST_SPARSE = 300
MOST_PRODUCTS = 20_000_000
"""The products of entries that a sparse plan may list, over all its rounds."""
DENSE_ADVANTAGE = 100
"""About how many dense multiplications cost as much as one sparse one."""
CHUNK_ENTRIES = 250_000


@dataclass(frozen=True, eq=False)
class SparsityPattern:
    rows: IntArray
    columns: IntArray
    shape: tuple[int, int]

    @cached_property
    def keys(self) -> IntArray:
        return self.rows * self.shape[1] + self.columns

    @cached_property
    def by_row(self) -> IntArray:
        return np.argsort(self.keys, kind="stable")

    @cached_property
    def row_starts(self) -> IntArray:
        return np.append(0, np.bincount(self.rows, minlength=self.shape[0]).cumsum())

    @cached_property
    def n_products(self) -> int:
        return int(np.square(np.diff(self.row_starts)).sum())

    def dense(self, values: FloatArray) -> FloatArray:
        matrix = np.zeros(self.shape[0] * self.shape[1])
        matrix[self.keys] = values
        return matrix.reshape(self.shape)

    def sparse(self, values: FloatArray) -> csr_array:
        return csr_array((values[self.by_row], self.columns[self.by_row], self.row_starts), shape=self.shape)

    def products(self) -> tuple[IntArray, IntArray]:
        """Every ordered pair of entries that share a row."""
        rows = self.rows[self.by_row]
        counts = np.diff(self.row_starts)[rows]
        offsets = np.repeat(self.row_starts[rows] - (counts.cumsum() - counts), counts)
        return self.by_row.repeat(counts), self.by_row[np.arange(len(offsets)) + offsets]


class Remainder(Protocol):
    coupling: FloatArray | csr_array
    log_determinant: float

    def solve(self, right: FloatArray) -> FloatArray: ...

    def inverse(self) -> tuple[FloatArray, FloatArray]:
        """B S^-1 at the entries of B, and S^-1 at the entries of R."""


class RemainderPlan(Protocol):
    def factorise(self, coupling: FloatArray, remainder: FloatArray) -> Remainder: ...


def plan_remainder(
    coupling: SparsityPattern, remainder: SparsityPattern, budget: int = MOST_PRODUCTS
) -> RemainderPlan:
    size = remainder.shape[0]
    is_sparse = size > SMALLEST_SPARSE and coupling.n_products < min(
        budget, size**3 // (20 * DENSE_ADVANTAGE)
    )
    if is_sparse and (plan := plan_peeling(coupling, remainder, budget - coupling.n_products)):
        return plan
    if size > LARGEST_DENSE:
        raise BrmspyError(
            f"The crossed grouping factors leave {size:,} group effects that all depend on each other; a "
            f"likelihood fit takes at most {LARGEST_DENSE:,}. Drop slopes or a grouping factor, or use brm."
        )
    dense_cost = coupling.shape[0] * size**2
    return DensePlan(
        coupling, remainder, dense_cost < 5e6 or dense_cost < DENSE_ADVANTAGE * coupling.n_products
    )


@dataclass(frozen=True, eq=False)
class DensePlan:
    coupling: SparsityPattern
    remainder: SparsityPattern
    dense_coupling: bool

    def factorise(self, coupling: FloatArray, remainder: FloatArray) -> Remainder:
        return _DenseRemainder(self, coupling, remainder)


class _DenseRemainder:
    def __init__(self, plan: DensePlan, coupling: FloatArray, remainder: FloatArray) -> None:
        self._plan = plan
        if plan.dense_coupling:
            self.coupling = matrix = plan.coupling.dense(coupling)
            schur = matrix.T @ matrix
        else:
            self.coupling = sparse = plan.coupling.sparse(coupling)
            schur = (sparse.T.tocsr() @ sparse).toarray()
        np.negative(schur, out=schur)
        schur.ravel()[plan.remainder.keys] += remainder
        self._cholesky = Cholesky(schur)
        self.log_determinant = self._cholesky.log_determinant

    def solve(self, right: FloatArray) -> FloatArray:
        return self._cholesky.solve(right)

    def inverse(self) -> tuple[FloatArray, FloatArray]:
        inverse, entries = self._cholesky.inverse(), self._plan.coupling
        within = inverse.take(self._plan.remainder.keys)
        if self._plan.dense_coupling:
            return (self.coupling @ inverse).take(entries.keys), within
        coupled = np.empty(len(entries.rows))
        step = max(1, CHUNK_ENTRIES // len(inverse))
        for start in range(0, entries.shape[0], step):
            stop = min(start + step, entries.shape[0])
            chosen = entries.by_row[entries.row_starts[start] : entries.row_starts[stop]]
            coupled[chosen] = (self.coupling[start:stop] @ inverse).take(
                entries.keys[chosen] - start * len(inverse)
            )
        return coupled, within


SMALLEST_SHARE = 0.02
"""A round that peels less than this share of the unknowns is not worth its bookkeeping."""


def plan_peeling(coupling: SparsityPattern, remainder: SparsityPattern, budget: int) -> RemainderPlan | None:
    size = remainder.shape[0]
    products = coupling.products()
    product_keys = coupling.columns[products[0]] * size + coupling.columns[products[1]]
    keys, targets = np.unique(np.concatenate([remainder.keys, product_keys]), return_inverse=True)
    schur = SparsityPattern(keys // size, keys % size, remainder.shape)
    peeled = _unconnected(schur)
    if peeled.mean() < SMALLEST_SHARE:
        return None
    return _PeelingPlan(coupling, products, targets, schur, peeled, budget)


def _unconnected(matrix: SparsityPattern) -> BoolArray:
    """The unknowns with fewer neighbours than any neighbour has. Shuffled ties let chains shrink fast."""
    size = matrix.shape[0]
    rank = np.diff(matrix.row_starts) * size + np.random.default_rng(0).permutation(size)
    chosen = np.minimum.reduceat(rank[matrix.columns], matrix.row_starts[:-1]) == rank
    chosen[rank.argmax()] = False  # The next round needs an unknown.
    return chosen


class _PeelingPlan:
    def __init__(
        self,
        coupling: SparsityPattern,
        products: tuple[IntArray, IntArray],
        targets: IntArray,
        schur: SparsityPattern,
        peeled: BoolArray,
        budget: int,
    ) -> None:
        self.coupling, self.products, self.peeled = coupling, products, peeled
        self.remainder_targets, self.product_targets = np.split(targets, [len(targets) - len(products[0])])
        rows, columns, self.n_entries = schur.rows, schur.columns, len(schur.rows)
        self.pivots = np.flatnonzero(peeled[rows] & peeled[columns])
        self.coupled = np.flatnonzero(peeled[rows] & ~peeled[columns])
        self.kept = np.flatnonzero(~peeled[rows] & ~peeled[columns])
        self.mirrored = np.searchsorted(schur.keys, columns[self.coupled] * len(peeled) + rows[self.coupled])
        place = np.where(peeled, peeled.cumsum(), (~peeled).cumsum()) - 1
        n_kept = len(peeled) - len(self.pivots)
        self.pivot_of = place[rows[self.coupled]]
        self.next = plan_remainder(
            SparsityPattern(self.pivot_of, place[columns[self.coupled]], (len(self.pivots), n_kept)),
            SparsityPattern(place[rows[self.kept]], place[columns[self.kept]], (n_kept, n_kept)),
            budget - self.n_entries,
        )

    def factorise(self, coupling: FloatArray, remainder: FloatArray) -> Remainder:
        return _PeeledRemainder(self, coupling, remainder)


class _PeeledRemainder:
    def __init__(self, plan: _PeelingPlan, coupling: FloatArray, remainder: FloatArray) -> None:
        self._plan, self._values = plan, coupling
        self.coupling = plan.coupling.sparse(coupling)
        schur = np.zeros(plan.n_entries)
        schur[plan.remainder_targets] = remainder
        products = coupling[plan.products[0]] * coupling[plan.products[1]]
        schur -= np.bincount(plan.product_targets, products, plan.n_entries)
        if not (schur[plan.pivots] > 0).all():
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self._roots = np.sqrt(schur[plan.pivots])
        self._next_values = schur[plan.coupled] / self._roots[plan.pivot_of]
        self._next = plan.next.factorise(self._next_values, schur[plan.kept])
        self.log_determinant = 2 * float(np.log(self._roots).sum()) + self._next.log_determinant

    def solve(self, right: FloatArray) -> FloatArray:
        peeled, roots = self._plan.peeled, self._roots[:, None]
        forward = right[peeled] / roots
        solution = np.empty(right.shape)
        solution[~peeled] = rest = self._next.solve(right[~peeled] - self._next.coupling.T @ forward)
        solution[peeled] = (forward - self._next.coupling @ rest) / roots
        return solution

    def inverse(self) -> tuple[FloatArray, FloatArray]:
        plan, inverse = self._plan, np.empty(self._plan.n_entries)
        coupled, inverse[plan.kept] = self._next.inverse()
        inverse[plan.coupled] = inverse[plan.mirrored] = -coupled / self._roots[plan.pivot_of]
        gain = np.bincount(plan.pivot_of, coupled * self._next_values, len(self._roots))
        inverse[plan.pivots] = (1 + gain) / self._roots**2
        terms = inverse[plan.product_targets] * self._values[plan.products[1]]
        sums = np.bincount(plan.products[0], terms, len(self._values))
        return sums.astype(np.float64, copy=False), inverse[plan.remainder_targets]
