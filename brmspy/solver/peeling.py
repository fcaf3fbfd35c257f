"""One round of sparse elimination: take out unknowns with few neighbours, no two of them neighbours."""

from __future__ import annotations

import numpy as np

from brmspy.arrays import BoolArray, FloatArray, IntArray
from brmspy.solver.remainder import Entries, Plan, Remainder, plan_remainder

SMALLEST_SHARE = 0.02
"""A round that peels less than this share of the unknowns is not worth its bookkeeping."""


def plan_peeling(coupling: Entries, remainder: Entries, budget: int) -> Plan | None:
    size = remainder.shape[0]
    products = coupling.products()
    product_keys = coupling.columns[products[0]] * size + coupling.columns[products[1]]
    keys, targets = np.unique(np.concatenate([remainder.keys, product_keys]), return_inverse=True)
    schur = Entries(keys // size, keys % size, remainder.shape)
    peeled = _unconnected(schur)
    if peeled.mean() < SMALLEST_SHARE:
        return None
    return _PeelingPlan(coupling, products, targets, schur, peeled, budget)


def _unconnected(matrix: Entries) -> BoolArray:
    """The unknowns with fewer neighbours than any neighbour has. Shuffled ties let chains shrink fast."""
    size = matrix.shape[0]
    rank = np.diff(matrix.row_starts) * size + np.random.default_rng(0).permutation(size)
    chosen = np.minimum.reduceat(rank[matrix.columns], matrix.row_starts[:-1]) == rank
    chosen[rank.argmax()] = False  # The next round needs an unknown.
    return chosen


class _PeelingPlan:
    def __init__(
        self,
        coupling: Entries,
        products: tuple[IntArray, IntArray],
        targets: IntArray,
        schur: Entries,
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
            Entries(self.pivot_of, place[columns[self.coupled]], (len(self.pivots), n_kept)),
            Entries(place[rows[self.kept]], place[columns[self.kept]], (n_kept, n_kept)),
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
