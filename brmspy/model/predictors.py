"""Linear predictors and log-likelihoods from the draws; and the same model over other rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import sparse

from brmspy.arrays import BoolArray, Distinct, FloatArray, IntArray, by_member, distinct_rows, map_arrays
from brmspy.design import Design
from brmspy.design.encoded import Observations
from brmspy.families import DparValues
from brmspy.model.baselines import drawn_baselines
from brmspy.model.categories import correlation_key
from brmspy.model.covariances import LinkedTerms, arrange_terms, block_key, block_matrix
from brmspy.model.draws import Draws
from brmspy.model.latent import latent_part
from brmspy.model.marginal import Marginal
from brmspy.model.memberships import drawn_lots, membership_groups
from brmspy.model.mixtures import drawn_shares
from brmspy.model.model import GroupBlock, Model
from brmspy.model.names import bound_terms, predictor_tag, scalar_key
from brmspy.model.residuals import Outcome
from brmspy.model.responses import nlpar_designs, predictor_designs
from brmspy.model.series import correlated_rows
from brmspy.model.shaped_slopes import shaped_slopes
from brmspy.model.thresholds import Thresholds
from brmspy.parameters.declarations import Arrays

RowSelection = slice | IntArray
Include = Sequence[BoolArray | Sequence[int] | None] | None
"""For each block, the columns to use, as a mask or as positions. None is all of them."""

ALL_ROWS = slice(None)


def linear_predictor(
    model: Model, draws: Draws, predictor: int, rows: RowSelection = ALL_ROWS, include: Include = None
) -> FloatArray:
    """Draws x rows, on the link scale. An ordinal one leaves out the thresholds, and a curve's is zero."""
    total = stand_in_predictor(model, draws, predictor, rows, include)
    return sum(latent_part(model, draws.values, predictor, rows, include), total)


def stand_in_predictor(
    model: Model, draws: Draws, predictor: int, rows: RowSelection = ALL_ROWS, include: Include = None
) -> FloatArray:
    """The linear predictor with any latent variables at their stand-ins."""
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
            for slope in (each for each in shaped_slopes(model, block) if each.column in columns):
                own = draws.blocks[position].effects[:, block.index[rows], slope.column]
                total += own * block.matrix[rows, slope.column] * (slope.stretch(draws.values, rows) - 1)
    return total


def predictor_value(
    model: Model, position: int, linear: Callable[[int], FloatArray], rows: RowSelection = ALL_ROWS
) -> FloatArray:
    """From the `linear` predictor at each position, on these rows: its own, plus any non-linear formula."""
    predictor = model.predictors[position]
    if (curve := predictor.design.curve) is None:
        return linear(position)
    nlpars, names = model.responses[predictor.response].nlpars, curve.formula.nlpars or ()
    parameters = {name: predictor_value(model, nlpars[name], linear, rows) for name in names}
    return linear(position) + curve.formula.steps.evaluate(parameters, curve.covariates[rows])


def distributional(
    model: Model,
    response: int,
    predictor: Callable[[int], FloatArray],
    draws: Arrays,
    rows: RowSelection = ALL_ROWS,
) -> DparValues:
    """A response's parameters, from the `linear_predictor` at each position, on these rows."""
    own = model.responses[response]
    return DparValues(
        {dpar: predictor_value(model, at, predictor, rows) for dpar, at in own.predictors.items()},
        {dpar: draws[scalar_key(model, response, dpar)][..., None] for dpar in own.scalars}
        | drawn_baselines(model, response, draws)
        | drawn_shares(model, response, draws)
        | drawn_lots(model, draws, rows),
        thresholds.values(draws) if (thresholds := Thresholds.of(model, response)) else None,
        draws.get(correlation_key(model, response)),
    )


def dpar_values(
    model: Model, draws: Draws, response: int, rows: RowSelection = ALL_ROWS, include: Include = None
) -> DparValues:
    return distributional(
        model, response, lambda at: linear_predictor(model, draws, at, rows, include), draws.values, rows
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
    if model.design.latent:
        return marginal(model, draws, rows, include).log_likelihood(positions)
    outcomes = [outcome(model, draws, position, rows, include) for position in positions]
    return model.residuals.log_likelihood(outcomes, draws.values)


def marginal(model: Model, draws: Draws, rows: RowSelection, include: Include = None) -> Marginal:
    """The rows' likelihood with their own unknown values integrated out."""
    linear = cache(lambda at: stand_in_predictor(model, draws, at, rows, include))
    return Marginal(model, draws.values, np.arange(model.n_rows)[rows], linear, include, distributional)


def _columns(block: GroupBlock, predictor: int, chosen: BoolArray | Sequence[int] | None) -> IntArray:
    columns = np.arange(len(block.coefs))
    if chosen is not None:
        columns = columns[np.asarray(chosen)] if len(chosen) else columns[:0]
    return columns[np.asarray(block.predictors)[columns] == predictor]


def _group_part(block: GroupBlock, effects: FloatArray, rows: RowSelection, columns: IntArray) -> FloatArray:
    """The rows' sparse design, over only the levels that they have, times those levels' effects."""
    of_row = block.index[rows]
    levels, index = np.unique(of_row.ravel(), return_inverse=True)
    width, members = len(columns), math.prod(of_row.shape[1:])
    used = effects.transpose(1, 2, 0)[levels[:, None], columns].reshape(len(levels) * width, len(effects))
    design = sparse.csr_array(
        (
            block.matrix[rows][..., columns].ravel(),
            (index[:, None] * width + np.arange(width)).ravel(),
            np.arange(len(of_row) + 1) * members * width,
        ),
        shape=(len(of_row), len(used)),
    )
    return (design @ used).T


def take_rows(model: Model, rows: IntArray) -> Model:
    """Keeps the levels, centres and priors of the whole: a level that is held out has no rows."""
    return rebind(model, model.design.take(rows))


def rebind(model: Model, design: Design) -> Model:
    """The model's parameters over a design from the same recipe. Unseen levels follow a block's own."""
    designs = [
        each
        for specified, built in zip(model.specification.responses, design.responses, strict=True)
        for each in (*predictor_designs(specified, built).values(), *nlpar_designs(specified, built).values())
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
        blocks=tuple(_with_terms(block, arranged[block_key(block)]) for block in model.blocks),
    )


def _with_terms(block: GroupBlock, sets: list[LinkedTerms]) -> GroupBlock:
    term = sets[0][0].term
    return replace(block, levels=term.levels, index=term.index, matrix=block_matrix(sets))


def take_observations(observations: Observations, rows: slice | IntArray) -> Observations:
    return map_arrays(itemgetter(rows), observations)


def design_cells(model: Model) -> Distinct:
    """Rows with the same linear predictors, whatever the parameters. A silent term keeps all apart."""
    columns: list[Any] = [groups.index] if (groups := membership_groups(model)) else []
    columns += [np.arange(model.n_rows)] if correlated_rows(model) else []
    members = [member for block in model.blocks for member in by_member(block)]
    columns += [index for index, _ in members]
    columns += [np.arange(model.n_rows)] if model.design.latent else []
    for position, predictor in enumerate(model.predictors):
        columns += [*predictor.design.matrix.T, predictor.design.offset]
        columns += [] if predictor.design.curve is None else [*predictor.design.curve.covariates.T]
        for each in bound_terms(model, position):
            keys = each.term.row_keys()
            columns.extend([np.arange(model.n_rows)] if keys is None else keys)
    return distinct_rows([*columns, *(column for _, matrix in members for column in matrix.T)], model.n_rows)


def identical_rows(model: Model, cells: Distinct) -> Distinct:
    """Rows with the same likelihood, whatever the parameters."""
    observed = [vars(response.observations).values() for response in model.responses]
    arrays = (value for values in observed for value in values if isinstance(value, np.ndarray))
    columns = [column for array in arrays for column in np.atleast_2d(array.T)]
    columns += [] if model.residuals.has_independent_rows else [np.arange(model.n_rows)]
    return distinct_rows([cells.of_row, *columns], model.n_rows)
