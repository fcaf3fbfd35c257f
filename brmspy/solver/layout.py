"""Where the entries of Z'WZ lie. This depends on the level indices alone, not on weights or variances."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.solver.dense import multiply
from brmspy.solver.remainder import Entries, Plan, plan_remainder

Pair = tuple[int, int]
Shape = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Cells:
    """The observed combinations of two factors' levels, and the one that each row is in."""

    first: IntArray
    second: IntArray
    of_row: IntArray

    @classmethod
    def of(cls, first: IntArray, second: IntArray, n_second: int) -> Cells:
        keys, of_row = np.unique(first.astype(np.int64) * n_second + second, return_inverse=True)
        return cls(keys // n_second, keys % n_second, of_row)

    def flipped(self) -> Cells:
        return Cells(self.second, self.first, self.of_row)


def elimination_order(shapes: Sequence[Shape]) -> list[int]:
    return sorted(range(len(shapes)), key=lambda factor: -shapes[factor][0] * shapes[factor][1])


class Layout:
    """All effects in one vector, level by level, the largest factor (the lead) first.

    `shapes` are levels x columns. `cells` has each pair of factors once, in the order of elimination.
    """

    def __init__(self, shapes: Sequence[Shape], cells: Mapping[Pair, Cells]) -> None:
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
    def all_entries(self) -> Entries:
        """Those of each factor, of each pair, then of each pair mirrored."""
        within = [self.entries((factor, factor)) for factor in range(len(self.shapes))]
        between = [self.entries(pair) for pair in self.cells]
        rows, columns = np.concatenate(within + between + [entries[::-1] for entries in between], axis=1)
        return Entries(rows, columns, (self.size, self.size))

    @cached_property
    def plan(self) -> Plan:
        """How to factorise what is left once the lead is eliminated. It needs two factors or more."""
        coupled = [self.entries(pair) for pair in self.lead_pairs]
        within = [self.entries((factor, factor)) for factor in self.order[1:]]
        between = [self.entries(pair) for pair in self.other_pairs]
        mirrored = [(columns, rows) for rows, columns in between]
        lead, rest = self.lead_size, self.size - self.lead_size
        rows, columns = np.concatenate(coupled, axis=1)
        coupling = Entries(rows, columns - lead, (lead, rest))
        rows, columns = np.concatenate(within + between + mirrored, axis=1) - lead
        return plan_remainder(coupling, Entries(rows, columns, (rest, rest)))
