"""The rows that the linear predictors are computed on: the data's, or fewer that say the same."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap

import numpy as np

from brmspy.arrays import FloatArray, IntArray
from brmspy.distinct import Distinct
from brmspy.likelihood.pilot.population import has_thresholds
from brmspy.likelihood.solver.crossproducts import Effects
from brmspy.model import Model, Predictor, Response, identical_rows, take_rows

MANY_ROWS = 5000

Simplexes = tuple[FloatArray, ...]
"""Of every monotonic term, predictor by predictor."""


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


def even_simplexes(model: Model) -> Simplexes:
    terms = (term for predictor in model.predictors for term in predictor.design.monotonics)
    return tuple(np.full(term.steps, 1 / term.steps) for term in terms)


def row_design(
    model: Model, rows: IntArray | slice = slice(None), simplexes: Simplexes | None = None
) -> RowDesign:
    remaining = iter(simplexes or even_simplexes(model))
    return RowDesign(
        tuple(_fixed_columns(model, predictor, rows, remaining) for predictor in model.predictors),
        tuple(predictor.design.offset[rows] for predictor in model.predictors),
        tuple(Effects(block.index[rows], block.matrix[rows], len(block.levels)) for block in model.blocks),
    )


def _fixed_columns(
    model: Model, predictor: Predictor, rows: IntArray | slice, simplexes: Iterator[FloatArray]
) -> FloatArray:
    design = predictor.design
    matrix = design.matrix[rows] - design.centres
    shift = [np.ones(len(matrix))] if has_thresholds(model, predictor) else []
    # Given its simplex, a monotonic term is one more column.
    monotonic = [
        term.steps * np.r_[0, next(simplexes).cumsum()][term.codes[rows]] * term.multiplier[rows]
        for term in design.monotonics
    ]
    return np.column_stack([*shift, matrix, *monotonic, *(smooth.matrix[rows] for smooth in design.smooths)])


def level_sums(index: IntArray, values: FloatArray, n_levels: int) -> FloatArray:
    """Sum rows x columns within levels."""
    sums = np.empty((n_levels, values.shape[1]))
    for column in range(values.shape[1]):
        sums[:, column] = np.bincount(index, values[:, column], n_levels)
    return sums


def columns_of(predictors: Sequence[int], predictor: int) -> IntArray:
    """The columns of a block that belong to one predictor."""
    return np.flatnonzero(np.equal(predictors, predictor))
