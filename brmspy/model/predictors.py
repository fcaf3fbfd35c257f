"""Linear predictors and log-likelihoods for some rows, from the draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np
from scipy import sparse

from brmspy.arrays import BoolArray, FloatArray, IntArray, map_arrays
from brmspy.families import DparValues
from brmspy.model.draws import Draws
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import bound_terms, predictor_tag, scalar_key, threshold_key
from brmspy.model.residuals import Outcome
from brmspy.model.rows import take_observations
from brmspy.parameters.declarations import Arrays

RowSelection = slice | IntArray
Include = Sequence[BoolArray | Sequence[int] | None] | None
"""For each block, the columns to use, as a mask or as positions. None is all of them."""

ALL_ROWS = slice(None)


def linear_predictor(
    model: Model, draws: Draws, predictor: int, rows: RowSelection = ALL_ROWS, include: Include = None
) -> FloatArray:
    """Draws x rows, on the link scale. An ordinal predictor leaves out the thresholds."""
    design = model.predictors[predictor].design
    # Each row's draws lie together in memory, which keeps NumPy's inner loops long for a few rows.
    total = (design.matrix[rows] @ draws[f"b_{predictor_tag(model, predictor)}"].T).T
    if (offset := design.offset[rows]).any():
        total += offset
    for each in bound_terms(model, predictor):
        total += map_arrays(itemgetter(rows), each.term).value(each.by_role(draws.values))
    for position, block in enumerate(model.blocks):
        columns = _columns(block, predictor, None if include is None else include[position])
        if len(columns):
            total += _group_part(block, draws.blocks[position].effects, rows, columns)
    return total


def distributional(
    model: Model, response: int, predictor: Callable[[int], FloatArray], draws: Arrays
) -> DparValues:
    """A response's parameters, from the value of the predictor at each position. Each is now one of those."""
    own = model.responses[response]
    return DparValues(
        {dpar: predictor(position) for dpar, position in own.predictors.items()},
        {dpar: draws[scalar_key(model, response, dpar)][..., None] for dpar in own.scalars},
        draws.get(threshold_key(model, response)),
    )


def dpar_values(
    model: Model, draws: Draws, response: int, rows: RowSelection = ALL_ROWS, include: Include = None
) -> DparValues:
    return distributional(
        model, response, lambda at: linear_predictor(model, draws, at, rows, include), draws.values
    )


def outcome(
    model: Model, draws: Draws, response: int, rows: RowSelection = ALL_ROWS, include: Include = None
) -> Outcome:
    own = model.responses[response]
    values = dpar_values(model, draws, response, rows, include)
    return Outcome(response, own.family, take_observations(own.observations, rows), values)


def pointwise_log_likelihood(
    model: Model,
    draws: Draws,
    rows: RowSelection = ALL_ROWS,
    response: int | None = None,
    include: Include = None,
) -> FloatArray:
    """Draws x rows, given the group effects: of all responses jointly, or of one on its own."""
    positions = range(len(model.responses)) if response is None else [response]
    outcomes = [outcome(model, draws, position, rows, include) for position in positions]
    return model.residuals.log_likelihood(outcomes, draws.values)


def _columns(block: GroupBlock, predictor: int, chosen: BoolArray | Sequence[int] | None) -> IntArray:
    columns = np.arange(len(block.coefs))
    if chosen is not None:
        columns = columns[np.asarray(chosen)] if len(chosen) else columns[:0]
    return columns[np.asarray(block.predictors)[columns] == predictor]


def _group_part(block: GroupBlock, effects: FloatArray, rows: RowSelection, columns: IntArray) -> FloatArray:
    """The rows' sparse design, over only the levels that they have, times those levels' effects."""
    levels, index = np.unique(block.index[rows], return_inverse=True)
    width = len(columns)
    used = effects.transpose(1, 2, 0)[levels[:, None], columns].reshape(len(levels) * width, len(effects))
    design = sparse.csr_array(
        (
            block.matrix[rows][:, columns].ravel(),
            (index[:, None] * width + np.arange(width)).ravel(),
            np.arange(len(index) + 1) * width,
        ),
        shape=(len(index), len(used)),
    )
    return (design @ used).T
