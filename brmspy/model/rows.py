"""The same model over other rows; and the rows that it cannot tell apart, whose work is done once."""

from __future__ import annotations

from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np

from brmspy.arrays import Distinct, IntArray, distinct_rows, map_arrays
from brmspy.design import Design
from brmspy.design.encoded import Observations
from brmspy.model.covariances import LinkedTerms, arrange_terms, block_matrix
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import bound_terms
from brmspy.model.responses import predictor_designs


def take_rows(model: Model, rows: IntArray) -> Model:
    """Keeps the levels, centres and priors of the whole: a level that is held out has no rows."""
    return rebind(model, model.design.take(rows))


def rebind(model: Model, design: Design) -> Model:
    """The model's parameters over a design from the same recipe. Unseen levels follow a block's own."""
    designs = [
        each
        for specified, built in zip(model.specification.responses, design.responses, strict=True)
        for each in predictor_designs(specified, built).values()
    ]
    arranged = arrange_terms(designs)
    return replace(
        model,
        design=design,
        responses=tuple(
            replace(response, observations=built.observations)
            for response, built in zip(model.responses, design.responses, strict=True)
        ),
        predictors=tuple(
            replace(old, design=new) for old, new in zip(model.predictors, designs, strict=True)
        ),
        blocks=tuple(_with_terms(block, arranged[block.group, block.dist]) for block in model.blocks),
    )


def _with_terms(block: GroupBlock, sets: list[LinkedTerms]) -> GroupBlock:
    term = sets[0][0].term
    return replace(block, levels=term.levels, index=term.index, matrix=block_matrix(sets))


def take_observations(observations: Observations, rows: slice | IntArray) -> Observations:
    return map_arrays(itemgetter(rows), observations)


def design_cells(model: Model) -> Distinct:
    """Rows with the same linear predictors, whatever the parameters. A silent term keeps all apart."""
    columns: list[Any] = [block.index for block in model.blocks]
    for position, predictor in enumerate(model.predictors):
        columns += [*predictor.design.matrix.T, predictor.design.offset]
        for each in bound_terms(model, position):
            keys = each.term.row_keys()
            columns.extend([np.arange(model.n_rows)] if keys is None else keys)
    return distinct_rows(
        [*columns, *(column for block in model.blocks for column in block.matrix.T)], model.n_rows
    )


def identical_rows(model: Model, cells: Distinct) -> Distinct:
    """Rows with the same likelihood, whatever the parameters."""
    observed = [vars(response.observations).values() for response in model.responses]
    columns = [value for values in observed for value in values if isinstance(value, np.ndarray)]
    columns += [] if model.residuals.has_independent_rows else [np.arange(model.n_rows)]
    return distinct_rows([cells.of_row, *columns], model.n_rows)
