"""The weighted cross-products of a design: the only step whose cost grows with the rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.sparse import csc_array, csr_array

from brmspy.arrays import FloatArray, IntArray
from brmspy.solver.dense import flatten, multiply, sandwich
from brmspy.solver.layout import Cells, Layout, Pair, elimination_order


@dataclass(frozen=True, eq=False)
class Effects:
    """One grouping factor: each row's level, and the columns whose coefficients vary by level."""

    index: IntArray
    matrix: FloatArray
    n_levels: int

    def take(self, rows: IntArray) -> Effects:
        return Effects(self.index[rows], self.matrix[rows], self.n_levels)


class Rows:
    """X and Z, ready to be multiplied under any weights."""

    def __init__(self, fixed: FloatArray, effects: Sequence[Effects]) -> None:
        self.fixed, self.effects = fixed, tuple(effects)
        shapes = [(factor.n_levels, factor.matrix.shape[1]) for factor in effects]
        cells = {
            (one, other): Cells.of(effects[one].index, effects[other].index, effects[other].n_levels)
            for one, other in combinations(elimination_order(shapes), 2)
        }
        self.layout = Layout(shapes, cells)
        self._by_level = [_summation(factor.index, factor.matrix, factor.n_levels) for factor in effects]
        self._by_cell = {
            pair: _summation(cell.of_row, effects[pair[0]].matrix, len(cell.first))
            for pair, cell in cells.items()
        }

    def effect_scores(self, values: FloatArray) -> FloatArray:
        """Z' times rows x ..., stacked."""
        scores = np.empty((self.layout.size, *values.shape[1:]))
        for part, summation in zip(self.layout.slices, self._by_level, strict=True):
            scores[part] = summation @ values
        return scores

    def effect_sum(self, stacked: FloatArray) -> FloatArray:
        """Z times a stacked vector of effects."""
        total = np.zeros(len(self.fixed))
        for factor, values in zip(self.effects, self.layout.split(stacked), strict=True):
            total += np.einsum("nk,nk->n", factor.matrix, values.take(factor.index, axis=0))
        return total

    def cross(self, weights: FloatArray | None, with_fixed: bool = True) -> CrossProducts:
        def weighted(matrix: FloatArray) -> FloatArray:
            return matrix if weights is None else matrix * weights[:, None]

        fixed = self.fixed if with_fixed else self.fixed[:, :0]
        weighted_fixed = weighted(fixed)
        matrices = [weighted(factor.matrix) for factor in self.effects]
        widths = [width for _, width in self.layout.shapes]
        levels = [
            (summation @ matrix).reshape(-1, width, width)
            for summation, matrix, width in zip(self._by_level, matrices, widths, strict=True)
        ]
        pairs = {
            (one, other): (summation @ matrices[other]).reshape(-1, widths[one], widths[other])
            for (one, other), summation in self._by_cell.items()
        }
        return CrossProducts(
            self.layout, fixed.T @ weighted_fixed, self.effect_scores(weighted_fixed), levels, pairs
        )


@dataclass(frozen=True, eq=False)
class CrossProducts:
    layout: Layout
    fixed_information: FloatArray
    """X'WX."""
    mixed_information: FloatArray
    """Z'WX, stacked."""
    level_information: Sequence[FloatArray]
    """For each factor, levels x columns x columns."""
    pair_information: Mapping[Pair, FloatArray]
    """For each pair of factors, cells x the first's columns x the second's."""

    @classmethod
    def of(
        cls, fixed: FloatArray, effects: Sequence[Effects], weights: FloatArray | None = None
    ) -> CrossProducts:
        """For several sets of weights, keep one `Rows` and call its `cross`."""
        return Rows(fixed, effects).cross(weights)

    @cached_property
    def effect_information(self) -> FloatArray | csr_array:
        """Z'WZ as one matrix."""
        entries, pairs = self.layout.all_entries, [self.pair_information[pair] for pair in self.layout.cells]
        values = flatten([*self.level_information, *pairs, *pairs])
        is_filled = self.layout.size**2 < max(10_000, 4 * len(values))
        return entries.dense(values) if is_filled else entries.sparse(values)

    def project(self, maps: Mapping[int, FloatArray]) -> CrossProducts:
        """The cross-products of some of the factors, each one's columns multiplied by its matrix."""
        kept = list(maps)
        shapes = [(self.layout.shapes[factor][0], maps[factor].shape[1]) for factor in kept]
        cells, pairs = {}, {}
        for pair in combinations(elimination_order(shapes), 2):
            one, other = kept[pair[0]], kept[pair[1]]
            cells[pair], blocks = self.between(one, other)
            pairs[pair] = sandwich(maps[one], blocks, maps[other])
        layout = Layout(shapes, cells)
        mixed = self.layout.split(self.mixed_information)
        return CrossProducts(
            layout,
            self.fixed_information,
            layout.stack([multiply(maps[i].T, mixed[i]) for i in kept], self.mixed_information.shape[1:]),
            [sandwich(maps[i], self.level_information[i], maps[i]) for i in kept],
            pairs,
        )

    def between(self, one: int, other: int) -> tuple[Cells, FloatArray]:
        if (one, other) in self.pair_information:
            return self.layout.cells[one, other], self.pair_information[one, other]
        return self.layout.cells[other, one].flipped(), self.pair_information[other, one].mT


def _summation(index: IntArray, matrix: FloatArray, n_groups: int) -> csc_array:
    """The operator that sums, within each group, the outer products of `matrix`'s rows with another's."""
    n_rows, width = matrix.shape
    positions = (index[:, None] * np.int64(width) + np.arange(width)).ravel()
    starts = np.arange(0, n_rows * width + 1, width)
    return csc_array((matrix.ravel(), positions, starts), shape=(n_groups * width, n_rows))
