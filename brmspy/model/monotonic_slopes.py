"""`(mo(x) | g)`: each level's own size of a monotonic effect, whose shape they all share.

The block's column is that of equal steps. Each draw of the simplex stretches it, row by row.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import bound_terms
from brmspy.parameters.declarations import Arrays
from brmspy.terms.monotonic import Monotonic
from brmspy.terms.protocol import BoundTerm


class MonotonicSlope(NamedTuple):
    column: int
    owner: BoundTerm
    """The population-level term whose simplex it has."""
    codes: IntArray

    def stretch(self, draws: Arrays, rows: IntArray | slice) -> FloatArray:
        """Draws x rows: the mean share of the steps up to a row's, over that of equal steps."""
        shares = self.owner.by_role(draws)["simo"]
        means = shares.cumsum(axis=1) / np.arange(1, shares.shape[1] + 1)
        return shares.shape[1] * means[:, np.maximum(self.codes[rows] - 1, 0)]


def monotonic_slopes(model: Model, block: GroupBlock) -> Iterator[MonotonicSlope]:
    for column, (position, coef) in enumerate(zip(block.predictors, block.coefs, strict=True)):
        terms = model.predictors[position].design.groups if "mo" in coef else ()
        sources = (
            s
            for t in terms
            if t.group == block.group
            for c, s in zip(t.coefs, t.sources, strict=False)
            if c == coef
        )
        if any(variable.startswith("mo(") for source in sources for variable in source.variables):
            for each in bound_terms(model, position):
                if isinstance(each.term, Monotonic) and each.term.name == coef:
                    yield MonotonicSlope(column, each, each.term.codes)


def has_monotonic_slopes(model: Model) -> bool:
    return any(slope for block in model.blocks for slope in monotonic_slopes(model, block))


def drawn_columns(
    model: Model, block: GroupBlock, matrix: FloatArray, draws: Arrays, rows: IntArray | slice
) -> FloatArray:
    """The block's `matrix` on these rows, as draws x rows x columns; or one for all the draws."""
    columns = matrix[None, rows]
    for slope in monotonic_slopes(model, block):
        stretch = slope.stretch(draws, rows)
        columns = np.broadcast_to(columns, (len(stretch), *columns.shape[1:])).copy()
        columns[..., slope.column] *= stretch
    return columns
