"""The order in which a program takes the blocks, and the columns of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from brmspy.arrays import IntArray
from brmspy.model.model import GroupBlock, Model
from brmspy.priors.scope import Correlation


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a block of the program comes from in the model."""

    source: int
    columns: IntArray


def column_order(block: GroupBlock, swept: IntArray | None = None) -> IntArray:
    """Correlated sets first, each in one run.

    The covariance's factor is triangular, so sweeping a column moves the later ones of its set too:
    those that give up the fewest directions go first.
    """
    counts = np.zeros(len(block.coefs)) if swept is None else swept
    order = [
        k for correlation in block.correlations for k in sorted(correlation.members, key=lambda k: counts[k])
    ]
    return np.array(order + [k for k in range(len(block.coefs)) if k not in order], dtype=np.int64)


def arrange(model: Model, placements: Sequence[Placement]) -> Model:
    return replace(model, blocks=tuple(_reorder(model.blocks[p.source], p.columns) for p in placements))


def _reorder(block: GroupBlock, columns: IntArray) -> GroupBlock:
    new_places = np.argsort(columns)
    is_unchanged = np.array_equal(columns, np.arange(len(columns)))
    return replace(
        block,
        matrix=block.matrix if is_unchanged else block.matrix[:, columns],
        coefs=tuple(block.coefs[k] for k in columns),
        predictors=tuple(block.predictors[k] for k in columns),
        sds=tuple(block.sds[k] for k in columns),
        correlations=tuple(_renumber(correlation, new_places) for correlation in block.correlations),
    )


def _renumber(correlation: Correlation, new_places: IntArray) -> Correlation:
    places = new_places[list(correlation.members)]
    order, scale = np.argsort(places), correlation.prior.scale
    moved = tuple(tuple(scale[row][column] for column in order) for row in order) if scale else ()
    return Correlation(tuple(places[order].tolist()), replace(correlation.prior, scale=moved))
