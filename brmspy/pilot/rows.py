"""The rows that the linear predictors are computed on: the data's, or fewer that say the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap

import numpy as np

from brmspy.arrays import Distinct, FloatArray, IntArray
from brmspy.model import Model, Response, bound_terms, identical_rows, take_rows
from brmspy.parameters.declarations import Arrays
from brmspy.pilot.population import has_thresholds
from brmspy.solver.crossproducts import Effects

MANY_ROWS = 5000


@dataclass(frozen=True, eq=False)
class RowDesign:
    fixed: tuple[FloatArray, ...]
    """By predictor: the columns of its part of the population vector, centred."""
    offsets: tuple[FloatArray, ...]
    effects: tuple[Effects, ...]
    """By block."""

    @property
    def size(self) -> int:
        return len(self.offsets[0])


def informative_rows(model: Model, cells: Distinct) -> IntArray:
    """One row of each cell that the likelihood depends on. Rows with no weight or no trials say nothing."""
    is_telling = np.zeros(model.n_rows, dtype=bool)
    for observed in (response.observations for response in model.responses):
        sizes = [size > 0 for size in (observed.weights, observed.trials) if size is not None]
        is_telling |= np.logical_and.reduce(sizes)
    return cells.first[np.bincount(cells.of_row, is_telling) > 0]


def count_repeats(model: Model, cells: Distinct) -> Model:
    """The same likelihood with identical rows as one, weighted by their number, where that saves much."""
    if model.n_rows < MANY_ROWS:
        return model
    kinds = identical_rows(model, cells)
    if kinds.size > model.n_rows / 2:
        return model
    return scale_weights(take_rows(model, kinds.first), np.bincount(kinds.of_row).astype(float))


def scale_weights(model: Model, factors: FloatArray) -> Model:
    def scaled(position: int, response: Response) -> Response:
        weights = model.row_weights(position)
        weights = factors if weights is None else factors * weights
        return replace(response, observations=replace(response.observations, weights=weights))

    return replace(model, responses=tuple(starmap(scaled, enumerate(model.responses))))


def row_design(model: Model, rows: IntArray | slice = slice(None), held: Arrays | None = None) -> RowDesign:
    """`held` has, by key, the terms' parameters that are not estimated, if not at typical values."""
    return RowDesign(
        tuple(_fixed_columns(model, position, rows, held or {}) for position in range(len(model.predictors))),
        tuple(predictor.design.offset[rows] for predictor in model.predictors),
        tuple(Effects(block.index[rows], block.matrix[rows], len(block.levels)) for block in model.blocks),
    )


def _fixed_columns(model: Model, position: int, rows: IntArray | slice, held: Arrays) -> FloatArray:
    predictor = model.predictors[position]
    matrix = predictor.design.matrix[rows] - predictor.design.centres
    shift = [np.ones(len(matrix))] if has_thresholds(model, predictor) else []
    terms = (each.columns(held)[rows] for each in bound_terms(model, position) if each.linear)
    return np.column_stack([*shift, matrix, *terms])


def level_sums(index: IntArray, values: FloatArray, n_levels: int) -> FloatArray:
    """Sum rows x columns within levels."""
    sums = np.empty((n_levels, values.shape[1]))
    for column in range(values.shape[1]):
        sums[:, column] = np.bincount(index, values[:, column], n_levels)
    return sums


def columns_of(predictors: Sequence[int], predictor: int) -> IntArray:
    """The columns of a block that belong to one predictor."""
    return np.flatnonzero(np.equal(predictors, predictor))
