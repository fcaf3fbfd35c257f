"""A special term as a group slope: each level has its own size of an effect whose shape they all share.

The block's column is the term's `slope_column`. Each draw of the shape stretches it, row by row.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import bound_terms
from brmspy.parameters.declarations import Arrays
from brmspy.terms.protocol import BoundTerm


class ShapedSlope(NamedTuple):
    column: int
    owner: BoundTerm
    """The population-level term whose shape it has."""

    def stretch(self, draws: Arrays, rows: IntArray | slice) -> FloatArray:
        return self.owner.term.slope_stretch(self.owner.by_role(draws), rows)


def shaped_slopes(model: Model, block: GroupBlock) -> Iterator[ShapedSlope]:
    for column, (position, coef) in enumerate(zip(block.predictors, block.coefs, strict=True)):
        for each in (each for each in bound_terms(model, position) if each.term.can_be_slope):
            if each.term.name == coef and any(
                variable.startswith(f"{each.term.function}(")
                for term in model.predictors[position].design.groups
                for name, source in zip(term.coefs, term.sources, strict=False)
                if (term.group, name) == (block.group, coef)
                for variable in source.variables
            ):
                yield ShapedSlope(column, each)


def has_shaped_slopes(model: Model) -> bool:
    return any(slope for block in model.blocks for slope in shaped_slopes(model, block))


def drawn_columns(
    model: Model, block: GroupBlock, matrix: FloatArray, draws: Arrays, rows: IntArray | slice
) -> FloatArray:
    """The block's `matrix` on these rows, as draws x rows x columns; or one for all the draws."""
    columns = matrix[None, rows]
    for slope in shaped_slopes(model, block):
        stretch = slope.stretch(draws, rows)
        columns = np.broadcast_to(columns, (len(stretch), *columns.shape[1:])).copy()
        columns[..., slope.column] *= stretch
    return columns
