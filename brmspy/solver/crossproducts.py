"""The weighted cross-products of a design, and where their entries lie. No other step grows with the rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from scipy.sparse import csc_array, csr_array

from brmspy.arrays import FloatArray, IntArray
from brmspy.solver.dense import flatten, multiply, sandwich
from brmspy.solver.remainder import RemainderPlan, SparsityPattern, plan_remainder

Pair = tuple[int, int]
Shape = tuple[int, int]


@dataclass(frozen=True, eq=False)
class CrossedLevels:
    """The observed combinations of two factors' levels, and the one that each row is in."""

    first: IntArray
    second: IntArray
    of_row: IntArray

    @classmethod
    def of(cls, first: IntArray, second: IntArray, n_second: int) -> CrossedLevels:
        keys, of_row = np.unique(first.astype(np.int64) * n_second + second, return_inverse=True)
        return cls(keys // n_second, keys % n_second, of_row)

    def flipped(self) -> CrossedLevels:
        return CrossedLevels(self.second, self.first, self.of_row)


def elimination_order(shapes: Sequence[Shape]) -> list[int]:
    return sorted(range(len(shapes)), key=lambda factor: -shapes[factor][0] * shapes[factor][1])


class EffectLayout:
    """All effects in one vector, level by level, the largest factor (the lead) first.

    `shapes` are levels x columns. `cells` has each pair of factors once, in the order of elimination.
    """

    def __init__(self, shapes: Sequence[Shape], cells: Mapping[Pair, CrossedLevels]) -> None:
        self.shapes, self.cells = tuple(shapes), cells
        self.order = elimination_order(shapes)
        self.slices = [slice(0)] * len(shapes)
        self.size = 0
        for factor in self.order:
            start, self.size = self.size, self.size + shapes[factor][0] * shapes[factor][1]
            self.slices[factor] = slice(start, self.size)
        self.lead_size = self.slices[self.order[0]].stop if shapes else 0
        self.lead_pairs = [pair for pair in cells if pair[0] == self.order[0]]
        self.other_pairs = [pair for pair in cells if pair[0] != self.order[0]]

    def split(self, stacked: FloatArray) -> list[FloatArray]:
        """Effects x ... as one view of levels x columns x ... for each factor."""
        parts = zip(self.slices, self.shapes, strict=True)
        return [stacked[part].reshape(shape + stacked.shape[1:]) for part, shape in parts]

    def stack(self, parts: Sequence[FloatArray], trailing: tuple[int, ...] = ()) -> FloatArray:
        stacked = np.empty((self.size, *trailing))
        for view, part in zip(self.split(stacked), parts, strict=True):
            view[...] = part
        return stacked

    def transform(self, matrices: Sequence[FloatArray], stacked: FloatArray) -> FloatArray:
        """Multiply each level of effects x r by its factor's matrix, or by its own if each level has one."""
        result = np.empty(stacked.shape)
        for matrix, part, out in zip(matrices, self.split(stacked), self.split(result), strict=True):
            multiply(matrix, part, out)
        return result

    def entries(self, pair: Pair) -> tuple[IntArray, IntArray]:
        """The row and column of each value in a pair's blocks. A factor pairs with itself level by level."""
        if pair[0] == pair[1]:
            levels = (np.arange(self.shapes[pair[0]][0]),) * 2
        else:
            levels = (self.cells[pair].first, self.cells[pair].second)
        rows, columns = (
            self.slices[factor].start
            + level[:, None] * self.shapes[factor][1]
            + np.arange(self.shapes[factor][1])
            for factor, level in zip(pair, levels, strict=True)
        )
        return rows.repeat(columns.shape[1]), columns.repeat(rows.shape[1], axis=0).ravel()

    @cached_property
    def all_entries(self) -> SparsityPattern:
        """Those of each factor, of each pair, then of each pair mirrored."""
        within = [self.entries((factor, factor)) for factor in range(len(self.shapes))]
        between = [self.entries(pair) for pair in self.cells]
        rows, columns = np.concatenate(within + between + [entries[::-1] for entries in between], axis=1)
        return SparsityPattern(rows, columns, (self.size, self.size))

    @cached_property
    def plan(self) -> RemainderPlan:
        """How to factorise what is left once the lead is eliminated. It needs two factors or more."""
        coupled = [self.entries(pair) for pair in self.lead_pairs]
        within = [self.entries((factor, factor)) for factor in self.order[1:]]
        between = [self.entries(pair) for pair in self.other_pairs]
        mirrored = [(columns, rows) for rows, columns in between]
        lead, rest = self.lead_size, self.size - self.lead_size
        rows, columns = np.concatenate(coupled, axis=1)
        coupling = SparsityPattern(rows, columns - lead, (lead, rest))
        rows, columns = np.concatenate(within + between + mirrored, axis=1) - lead
        return plan_remainder(coupling, SparsityPattern(rows, columns, (rest, rest)))


@dataclass(frozen=True, eq=False)
class Effects:
    """One grouping factor, as arrays.

    Args:
        index: Each row's level, counted from 0.
        matrix: Rows x the columns whose coefficients vary by level.
        n_levels: The number of levels.

    Examples:
        >>> index, subjects = pd.factorize(sleep["Subject"])
        >>> Effects(index, np.ones((len(sleep), 1)), len(subjects))  # (1 | Subject)
    """

    index: IntArray
    matrix: FloatArray
    n_levels: int

    def take(self, rows: IntArray) -> Effects:
        """Select rows.

        Args:
            rows: Their positions.

        Returns:
            The factor at those rows, still with all its levels.

        Examples:
            >>> by_subject.take(np.arange(90))
        """
        return Effects(self.index[rows], self.matrix[rows], self.n_levels)


class MixedDesign:
    """X and Z, ready to be multiplied under any weights."""

    def __init__(self, fixed: FloatArray, effects: Sequence[Effects]) -> None:
        self.fixed, self.effects = fixed, tuple(effects)
        shapes = [(factor.n_levels, factor.matrix.shape[1]) for factor in effects]
        cells = {
            (one, other): CrossedLevels.of(effects[one].index, effects[other].index, effects[other].n_levels)
            for one, other in combinations(elimination_order(shapes), 2)
        }
        self.layout = EffectLayout(shapes, cells)
        self._by_level = [summation(factor.index, factor.matrix, factor.n_levels) for factor in effects]
        self._by_cell = {
            pair: summation(cell.of_row, effects[pair[0]].matrix, len(cell.first))
            for pair, cell in cells.items()
        }

    def effect_scores(self, values: FloatArray) -> FloatArray:
        """Z' times rows x ..., stacked."""
        scores = np.empty((self.layout.size, *values.shape[1:]))
        for part, summing in zip(self.layout.slices, self._by_level, strict=True):
            scores[part] = summing @ values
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
            (summing @ matrix).reshape(-1, width, width)
            for summing, matrix, width in zip(self._by_level, matrices, widths, strict=True)
        ]
        pairs = {
            (one, other): (summing @ matrices[other]).reshape(-1, widths[one], widths[other])
            for (one, other), summing in self._by_cell.items()
        }
        return CrossProducts(
            self.layout, fixed.T @ weighted_fixed, self.effect_scores(weighted_fixed), levels, pairs
        )


@dataclass(frozen=True, eq=False)
class CrossProducts:
    layout: EffectLayout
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
        """For several sets of weights, keep one `MixedDesign` and call its `cross`."""
        return MixedDesign(fixed, effects).cross(weights)

    def times(self, weight: float) -> Self:
        """With every row's weight multiplied by this."""
        return replace(
            self,
            fixed_information=weight * self.fixed_information,
            mixed_information=weight * self.mixed_information,
            level_information=[weight * blocks for blocks in self.level_information],
            pair_information={pair: weight * blocks for pair, blocks in self.pair_information.items()},
        )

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
        layout = EffectLayout(shapes, cells)
        mixed = self.layout.split(self.mixed_information)
        return CrossProducts(
            layout,
            self.fixed_information,
            layout.stack([multiply(maps[i].T, mixed[i]) for i in kept], self.mixed_information.shape[1:]),
            [sandwich(maps[i], self.level_information[i], maps[i]) for i in kept],
            pairs,
        )

    def between(self, one: int, other: int) -> tuple[CrossedLevels, FloatArray]:
        if (one, other) in self.pair_information:
            return self.layout.cells[one, other], self.pair_information[one, other]
        return self.layout.cells[other, one].flipped(), self.pair_information[other, one].mT


def summation(index: IntArray, matrix: FloatArray, n_groups: int) -> csc_array:
    """The operator that sums, within each group, the outer products of `matrix`'s rows with another's."""
    n_rows, width = matrix.shape
    positions = (index[:, None] * np.int64(width) + np.arange(width)).ravel()
    starts = np.arange(0, n_rows * width + 1, width)
    return csc_array((matrix.ravel(), positions, starts), shape=(n_groups * width, n_rows))
